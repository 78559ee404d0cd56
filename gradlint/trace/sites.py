"""Where in the program something happens. This runs at every save, so it reads no source."""

from __future__ import annotations

import functools
import os
import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Literal

Owner = Literal["project", "library", "unfiled", "torch", "hidden"]

_TRACER = os.path.dirname(os.path.abspath(__file__)) + os.sep
_GRADLINT = os.path.dirname(os.path.dirname(_TRACER)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# Not from `sysconfig`: torch has not imported that, so a file of the program's may take its place.
_COMMANDS = tuple(os.path.join(sys.prefix, folder, "") for folder in ("bin", "local/bin", "Scripts"))
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_OPTIMIZER = os.path.join("optim", "optimizer.py")
_COMPILED = os.path.join("_dynamo", "eval_frame.py")
_LAYERS = os.path.join("nn", "modules", "")


# Thousands are made in a training step, and frozen classes are slow to make.
@dataclass(eq=False, slots=True)
class Instruction:
    code: CodeType
    offset: int


@dataclass(eq=False, slots=True)
class Stack:
    frames: tuple[Instruction, ...]
    """The program's frames, innermost first. Empty on a thread that runs nothing but torch."""

    @property
    def key(self) -> tuple[object, ...]:
        # Code objects compare equal across files.
        return tuple((frame.code.co_filename, frame.code, frame.offset) for frame in self.frames)


@functools.cache
def owner(filename: str) -> Owner:
    """Whose code a file holds. `unfiled` is a string given to `exec`, or a prompt."""
    if filename.startswith(os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep):
        return "torch"
    if filename.startswith((_GRADLINT, "<frozen ", "<eval_with_key>")) or f"{os.sep}torchinductor_" in filename:
        return "hidden"
    if is_installed(filename):
        return "library"
    if filename.startswith((_STANDARD_LIBRARY, *_COMMANDS)):
        return "hidden"
    return "unfiled" if filename.startswith("<") else "project"


def is_installed(filename: str) -> bool:
    return any(folder in filename for folder in _INSTALLED)


def is_tracer(filename: str) -> bool:
    return filename.startswith(_TRACER)


def innermost_site(frame: FrameType | None) -> Stack:
    """Return the stack as far as the project's nearest frame. Of a library's frames, only the innermost is kept."""
    frames: list[Instruction] = []
    while frame is not None:
        code = frame.f_code
        kind = owner(code.co_filename)
        if kind == "project":
            frames.append(Instruction(code, frame.f_lasti))
            break
        if kind == "unfiled" or (kind == "library" and not frames):
            frames.append(Instruction(code, frame.f_lasti))
        frame = frame.f_back
    return Stack(tuple(frames))


def whole_site(frame: FrameType | None) -> Stack:
    frames = []
    while frame is not None:
        if owner(frame.f_code.co_filename) not in ("torch", "hidden"):
            frames.append(Instruction(frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return Stack(tuple(frames))


def enclosing_step(frame: FrameType | None) -> FrameType | None:
    """torch's wrapper around the `step` of the installed optimizer that is running this code, if one is."""
    files = set()
    while frame is not None:
        code = frame.f_code
        kind = owner(code.co_filename)
        if kind == "torch":
            if code.co_name == "wrapper" and code.co_filename.endswith(_OPTIMIZER):
                return frame
            if code.co_name == "forward" and _LAYERS in code.co_filename:
                return None
        elif kind != "hidden":
            files.add(code.co_filename)
            # A closure runs within the step too, but its writes are its own.
            if kind != "library" or len(files) > 1:
                return None
        frame = frame.f_back
    return None


def inside_torch(frame: FrameType | None) -> tuple[list[CodeType], list[FrameType], FrameType | None]:
    """Return the code of torch's between here and the program, the frames of its layers, and the program's frame."""
    codes, layers = [], []
    while frame is not None:
        code = frame.f_code
        kind = owner(code.co_filename)
        if kind == "torch":
            codes.append(code)
            if code.co_name == "forward" and _LAYERS in code.co_filename:
                layers.append(frame)
        elif kind != "hidden":
            break
        frame = frame.f_back
    return codes, layers, frame


def is_compiled(code: CodeType) -> bool:
    """Whether it runs a graph of `torch.compile`. The program's frame then stands at the function's first line."""
    return code.co_filename.endswith(_COMPILED)


def caller_behind_tracer(frame: FrameType | None) -> FrameType | None:
    """The frame whose call of a torch function the tracer is passing on."""
    while frame is not None and not is_tracer(frame.f_code.co_filename):
        frame = frame.f_back
    while frame is not None and is_tracer(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is not None and frame.f_back is not None and frame.f_code.co_name == "handle_torch_function":
        return frame.f_back.f_back
    return frame


def here() -> FrameType:
    return sys._getframe(1)
