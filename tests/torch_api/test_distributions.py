"""What `torch.distributions` saves."""

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement, each, verdict_of_last_write

PRELUDE = HEAD + "import torch.distributions as D\np = w.exp() + 1\n"
KEEP_THEIR_SAMPLE = (
    "Beta(p, p)",
    "Dirichlet(p)",
    "LogNormal(w, p)",
    "Independent(D.LogNormal(w, p), 1)",
    "RelaxedOneHotCategorical(torch.tensor(1.0), logits=w)",
    "TransformedDistribution(D.Normal(w, p), [D.AffineTransform(0, 2), D.TanhTransform()])",
    "TransformedDistribution(D.Normal(w, p), D.ExpTransform())",
)
OTHERS = (
    *(f"{name}(p, p + 1)" for name in ("Cauchy", "Gamma", "Gumbel", "Laplace", "Normal", "StudentT", "Uniform")),
    "Exponential(p)",
    "Independent(D.Normal(w, p), 1)",
    "MultivariateNormal(w, p[0].diag())",
    "RelaxedBernoulli(torch.tensor(1.0), logits=w)",
    "TransformedDistribution(D.Normal(w, p), [D.TanhTransform(), D.AffineTransform(0, 2)])",
)


@pytest.mark.parametrize("made", [*KEEP_THEIR_SAMPLE, *OTHERS])
def test_a_write_to_a_sample(made):
    mark = "  # GL101" * (made in KEEP_THEIR_SAMPLE)
    assert_agreement(f"{PRELUDE}z = D.{made}.rsample()\nz *= 2{mark}\nz.sum().backward()")


@each(
    entropy="d = torch.distributions.Categorical(logits=w)\nd.probs[:, 0] = 0  # GL101\nd.entropy().sum().backward()",
    log_prob="""
        d = torch.distributions.Categorical(logits=w)
        d.probs[:, 0] = 0
        d.log_prob(torch.arange(4)).sum().backward()
    """,
)
def test_what_needs_the_probabilities(source):
    assert_agreement(source)


@pytest.mark.parametrize(
    "use", ["D.Bernoulli(logits=y).log_prob(c.gt(0).float())", "D.Gamma(y, 1).entropy()", "D.Normal(w, y).cdf(c)"]
)
def test_what_is_not_spelt_out_proves_no_write_safe(use):
    assert verdict_of_last_write(f"{PRELUDE}y = p * 2\nz = {use}\ny += 1\nz.sum().backward()") == "undecided"


@pytest.mark.parametrize(("shape", "mark"), [("4", "  # GL203"), ("4, 4", "")])
def test_the_parameters_of_a_normal_are_broadcast(shape, mark):
    assert_agreement(f"{PRELUDE}D.Normal(torch.zeros({shape}), p).loc.add_(1){mark}")
