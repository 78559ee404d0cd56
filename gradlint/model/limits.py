"""The limits on what is run and followed. They count work, never time, so that results repeat."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    work: int = 20_000
    """The budget: statements, and their like in work on guards and tensors. What was found within it stands."""
    call: int = 4_000
    """The share of one call that leads to no backward pass. Past it the call is given up, and the run goes on."""
    chore: int = 1_000
    """The same for one that has nothing to do with tensors."""
    sketch: int = 4_000
    """The budget of a run that asks about one definition. It is not repeated once its repeats have used as much."""
    glance: int = 200
    """In such a run, the share of a call that is not known to bear on that definition."""
    callers: int = 2_000
    """The work of the callers that are run for one undecided write. Past it, only those that train are."""
    trainers: int = 24_000
    """And past this, none is."""
    verdict: int = 100_000
    """The work of the callers that are asked about one hazard."""
    kept: int = 50_000
    """The work of the runs whose tensors and graphs stay in memory for the checks of other files."""
    young: int = 20_000
    """The objects of ended runs that wait to be freed. Few are still in the processor's cache, and so cost less."""
    uncollected: int = 100_000
    """The new objects after which the command's own process collects garbage. It bears on no verdict."""
    worker_files: int = 4
    """The files for which it pays to start a worker. It bears on no verdict either."""
    operations_per_step: int = 12
    depth: int = 40
    """Of calls."""
    recursion: int = 3
    options: int = 8
    """Alternatives for one value. The rest are widened to an unknown."""
    passes: int = 8
    """The longest range that is unrolled in full, and the most passes that tests of a counter can ask for."""
    nested_passes: int = 32
    """Of nested loops together. Past this, tests of a counter get no further passes."""
    unrolled: int = 48
    """The most items that a repetition, a split or a string is taken to have."""
    items: int = 2_000
    """The items of a list that are kept, and the submodules or containers in a value that are looked through."""
    costly_pass: int = 60
    """If a pass takes more work than this, those that are like the two before them are skipped."""
    costly_passes: int = 48
    """And so are all after this many."""
    costly_loop: int = 400
    """The work after which the later passes of a loop no longer repeat the loops inside it."""
    costly_call: int = 12
    """The work from which a call is kept, so that a like one can be replayed."""
    like_hazards: int = 24
    """Of those that tell one story."""
    searches: int = 400_000
    """The steps of a run's searches for paths. Each may take half of what is left."""
    second_searches: int = 50_000
    """The same for those that ask whether a path which was found has raised on the way."""
    search: int = 2_000
    """Each may take this many in any case."""
    failed_searches: int = 8
    """For a path to one place."""
    queries: int = 3
    """The longest chain of queries, such as `mask.sum() > 0`, that is known to give the same answer twice."""
    window: int = 2
    """The last items of a list that count as adjacent, however many passes the loop that fills it has skipped."""
    accumulation: int = 4
    """The most batches between two optimizer steps that a framework's loop is run through."""
    pieces: int = 4
    """The most pieces of a split that are told apart."""
    scopes: int = 300
    """The nearest definitions that are looked at for an effect. In a large library everything leads to everything."""
    glanced_scopes: int = 12
    """The same for what a call that a sketch gives up could change."""
    users: int = 60
    """Definitions on the way to a program. In a library that has none, the search would take in every file."""
    reflected: int = 200
    """A package that imports more names is a whole library, of which a computed name says nothing."""
    path: int = 4_096
    """The characters of a folder that is added to `sys.path`. Linux opens no longer path."""
    pattern: int = 120
    """The characters of a regular expression or a glob, and of its text, up to which the match is worked out."""
    forks: int = 3
    """Its repeats and groups of alternatives, each of which multiplies the time that this takes."""
    neighbours: int = 1_000
    """The files that may have a say in a safe fix. Each is walked for reflection."""
    origins: int = 200_000
    """The questions, and the parts of their answers, by which a fix's proof traces one expression."""
    regions: int = 200_000
    """The regions of memory that a fix's proof handles for one function and its helpers. Loops multiply them."""
    counted_repairs: int = 3_000
    """The work behind a run's findings, past which the short formats do not try repairs just to count them."""


LIMITS = Limits()
