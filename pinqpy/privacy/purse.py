"""What one charge has bought, and what it was spent on."""

from dataclasses import dataclass, field

from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account
from pinqpy.privacy.measurement import Measurement


@dataclass(eq=False)
class Purse:
    """Mechanisms take their shares from here. So however a query divides its cost, it loses no more than `granted`."""

    account: Account
    granted: Cost
    """In the currency that was asked."""
    charge_id: int = 0
    price: Cost = field(default_factory=Cost)
    """In the ledger's currency."""
    measurements: list[Measurement] = field(default_factory=list)
    _taken: Cost = field(default_factory=Cost)

    def take(self, share: Cost) -> None:
        """Shares follow from the query and from noisy answers, so a refusal tells nothing more of the rows."""
        taken = self._taken
        epsilon, delta, rho = taken.epsilon + share.epsilon, taken.delta + share.delta, taken.rho + share.rho
        if epsilon > self.granted.epsilon or delta > self.granted.delta or rho > self.granted.rho:
            raise PermissionError(f"This query's mechanisms would spend more than the {self.granted} that was charged.")
        self._taken = Cost(epsilon, delta, rho)
