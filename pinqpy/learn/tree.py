"""A private decision tree, with the habits of scikit-learn. The mechanism is in `mechanisms.trees`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.api.extension import curator_of, plan_of
from pinqpy.api.noisy import split
from pinqpy.api.public import public_columns
from pinqpy.api.table import PrivateTable
from pinqpy.errors import DataError, QueryError, did_you_mean
from pinqpy.learn import files, views
from pinqpy.learn.features import features_of, target_of
from pinqpy.learn.job import FitTree
from pinqpy.learn.model import Model, as_numpy, cells_of
from pinqpy.storage.files import File

if TYPE_CHECKING:
    from pinqpy.api.plots import Chart

_CUTS = 100
_COUNTED_CUTS = 16
"""Fewer where each cell has noise of its own, which adds up along the way to a cut."""


@dataclass(eq=False, repr=False)
class DecisionTree:
    """A classifier. Each `fit` costs exactly `epsilon`, or `rho`, and all else is free."""

    epsilon: float | None = None
    _: KW_ONLY
    rho: float | None = None
    max_depth: int | None = None
    """Unless given, it follows from a noisy number of rows."""
    criterion: str = "gini"
    """Or "entropy", for information gain, or "max", for the rows in the largest class."""
    splitter: str = "select"
    """A private choice among the splits; or "counts", for the best by noisy counts."""
    max_rows: int | None = None
    """With a unit: the most rows' worth that a person counts for. By default 1, so that all count alike."""

    def __post_init__(self) -> None:
        self._fitted: Model | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        for name in params.keys() - self.get_params():
            raise QueryError(f"A DecisionTree has no parameter {name!r}. {did_you_mean(name, self.get_params())}")
        vars(self).update(params)
        return self

    def fit(self, table: PrivateTable, target: str, features: Iterable[str] | None = None) -> Self:
        """Learn from the rows whose `target` is one of its keys. `features` default to all with bounds or keys."""
        if not isinstance(table, PrivateTable) or not isinstance(target, str):
            raise QueryError('fit takes a PrivateTable and a column\'s name, as in fit(people, target="income").')
        label = target_of(table.schema[target])
        tested = features_of(table.schema, target, features, _COUNTED_CUTS if self.splitter == "counts" else _CUTS)
        query = FitTree(
            plan_of(table),
            self.max_rows,
            label.column,
            label.values,
            tested,
            self.max_depth,
            self.criterion,
            self.splitter,
        )
        answer = curator_of(table).answer(query, split({"epsilon": self.epsilon, "rho": self.rho})[0])
        splits, counts, noise = (
            answer.to_arrow()[name].drop_null().to_pylist() for name in ("split", "counts", "noise")
        )
        notes = (*answer.notes, *filter(None, [answer.reason]))
        self._fitted = Model(label, tested, np.array(splits), np.array(counts), noise[0], notes)
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        return as_numpy(self._model.target.values)

    @property
    def feature_names_in_(self) -> list[str]:
        return [feature.column.name for feature in self._model.features]

    def get_depth(self) -> int:
        return len(self._model.splits).bit_length()

    def predict_proba(self, data: Any) -> NDArray[np.float64]:
        """By row and class. `data` is public: Arrow, pandas, Polars, a dict of columns or a path."""
        return self._model.shares[self._model.leaves(public_columns(data, self.feature_names_in_))]

    def predict(self, data: Any) -> NDArray[Any]:
        return np.asarray(self.classes_[self._model.predict(public_columns(data, self.feature_names_in_))])

    def score(self, data: Any, y: Any = None) -> float:
        """The share of right predictions, among rows with a label. Labels are `y`, or else the target in `data`."""
        model, name = self._model, self._model.target.column.name
        table = public_columns(data, self.feature_names_in_ + [name] * (y is None))
        labels = cells_of(table if y is None else public_columns({name: y}, [name]), model.target)
        if len(labels) != len(table):
            raise DataError(f"There are {len(table):,} rows and {len(labels):,} labels. Give one label for each row.")
        if not (labels < len(model.target.values)).any():
            raise DataError(f"No row has one of the tree's classes as its {name!r}. Check the labels against classes_.")
        return float((model.predict(table) == labels)[labels != model.target.width - 1].mean())

    def to_text(self, max_depth: int | None = None) -> str:
        """The rules, down to `max_depth`. A branch that predicts one class throughout is shown as a leaf."""
        return views.text(self._model, max_depth)

    def plot(self, max_depth: int | None = 4) -> "Chart":
        """As `to_text`, in a matplotlib figure."""
        from pinqpy.learn.plots import plot_tree

        return plot_tree(self._model, max_depth)

    def save(self, path: File) -> None:
        """As JSON, which holds nothing private, to a new file. It never replaces one."""
        files.save(path, self.get_params(), self._model)

    @classmethod
    def load(cls, path: File) -> Self:
        params, model = files.load(path, cls().get_params())
        tree = cls(**params)
        tree._fitted = model
        return tree

    def __repr__(self) -> str:
        given = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return f"DecisionTree({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def __str__(self) -> str:
        return repr(self) if self._fitted is None else self.to_text()

    @property
    def _model(self) -> Model:
        if self._fitted is None:
            raise _NotFitted("This tree is not fitted. Call fit(table, target=...) first.")
        return self._fitted


class _NotFitted(QueryError, AttributeError):
    """So that hasattr(tree, "classes_") tells whether a tree is fitted."""
