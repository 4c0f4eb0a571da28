"""Budget for a mechanism that runs outside the curator, on events that are in no table."""

import pyarrow as pa

from pinqpy.engine.execution import Execution
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer
from pinqpy.plan.queries import Grant
from pinqpy.plan.tables import Kind, Part, walk
from pinqpy.privacy.cost import Cost
from pinqpy.strategy.jobs import Context, Job, Step, prepare


class GrantJob(Job):
    def __init__(self, query: Grant, context: Context) -> None:
        for payer in query.sources:
            if payer.kind is Kind.PUBLIC:
                raise QueryError("A public table has no budget. Pay with a private table, or with its database.")
            # Parts cost their dearest because their rows are disjoint. One person's events can be in every stream.
            if any(isinstance(step, Part) for step in walk(payer)):
                raise QueryError(
                    "A part of a partition cannot pay for a stream, whose events are not rows of that part. "
                    "Pay with the table that was partitioned, or use one RunningHistogram for all the keys."
                )

    def run(self, execution: Execution, cost: Cost) -> Answer:
        return Answer({"epsilon": pa.array([str(cost.epsilon)]), "rho": pa.array([str(cost.rho)])})

    def explain(self, cost: Cost) -> list[Step]:
        return [Step("pay for a stream", Amount.of(cost), "the stream's own")]


prepare.register(Grant, GrantJob)
