"""Exact private choice among candidates. A lower penalty is better.

Both mechanisms are ε-DP when, between neighbours, the changes of penalty/denominator all lie in one interval of length
ε. So scores of sensitivity Δ need penalty/denominator = −score·ε/2Δ, and only −score·ε/Δ if they all move one way.
"""

from pinqpy.privacy.entropy import bernoulli_exp, uniform
from pinqpy.privacy.integers import Ints, add


def _above_best(penalties: Ints) -> Ints:
    return add(penalties, -int(penalties.min()))


def permute_and_flip(penalties: Ints, denominator: int) -> int:
    """The first candidate, in a random order, whose coin of probability exp(−(penalty − least)/denominator) is true.

    McKenna and Sheldon 2020. It is the arg max of exponential noise minus penalty/denominator (Ding and others 2021).
    Fix the others' noise: a candidate wins when its own noise passes a bar. Between neighbours that bar moves by a
    difference of two changes, at most ε, and so the chance of passing it by a factor of at most exp(ε).
    """
    # The order is independent of the coins, so the first true coin is a uniform one among them.
    accepted = bernoulli_exp(_above_best(penalties), denominator).nonzero()[0]
    return int(accepted[uniform(accepted.size, 1)[0]])


def exponential(penalties: Ints, denominator: int) -> int:
    """Candidate i with probability ∝ exp(−penalties[i]/denominator): the exponential mechanism.

    McSherry and Talwar 2007. If the changes lie in [a, a + ε], each weight changes by a factor in
    [exp(−a − ε), exp(−a)]. So does their sum, and the ratio of the two by at most exp(ε) either way.
    """
    excess = _above_best(penalties)
    while True:  # the best is always accepted, so a round succeeds with probability above 1 − 1/e
        proposed = uniform(excess.size, excess.size)
        if (accepted := proposed[bernoulli_exp(excess[proposed], denominator)]).size:
            return int(accepted[0])
