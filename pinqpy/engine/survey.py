"""What opening looks for in all the rows of a column. The findings are for the curator's eyes."""

import re
from functools import partial
from typing import Any
from unicodedata import combining, normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.contract import Engine
from pinqpy.expressions.types import BOOL, DATE, STRING, TIMESTAMP, canonical
from pinqpy.expressions.types.arrays import decoded
from pinqpy.expressions.types.hashing import Hashes, hash_rows

SAMPLE_ROWS = 2**24
"""In a longer table, repeats are looked for among a share of the values, with all their rows."""

_PERSON = (
    "applicant|beneficiary|borrower|buyer|candidate|citizen|claimant|client|cust|customer|donor|driver|emp|employee|"
    "guest|individual|learner|member|participant|passenger|patient|person|player|policy ?holder|pupil|resident|"
    "respondent|rider|shopper|student|subject|subscriber|taxpayer|user|visitor|voter|worker|"
    # The commonest in German, Dutch, French, Spanish, Portuguese and Italian, without their accents.
    "benutzer|kunden?|mitarbeiter|mitglieds?|nutzer|patienten|personen|teilnehmer|versicherten|"
    "deelnemer|gebruiker|klant|medewerker|persoon|adherent|individu|personne|utilisateur|"
    "alumno|aluno|cliente|empleado|paciente|participante|persona|pessoa|usuario|paziente|utente"
)
_SHARED = (
    "account|acct|card|cookie|device|family|hh|household|haushalts?|huishouden|menage|hogar|domicilio|famiglia|konto"
)
_ID = "id|identifier|no|nr|nbr|num|number|key|sk|code|ref|uuid|guid|hash|nummer"
_ID_FIRST = "(id|identifiant|cod|code|codice|codigo|numero)( d[eiou]l?)?"
_OWN = re.compile(
    rf"(.* )?({_PERSON}) ?({_ID})|({_ID_FIRST}) ?({_PERSON})|(?!subject|candidate)({_PERSON})|"
    r"user ?name|login|uid|u?subjid|"
    rf"(.* )?(ssn|mrn|nhs|bsn|cpf|dni|codice fiscale|passport|social security|medical record|national id)"
    rf"( ?({_ID}))?"
)
_LOOSE = re.compile(
    rf"(.* )?({_SHARED}) ?({_ID})|({_ID_FIRST}) ?({_SHARED})|account|household|id|pid|(full|{_PERSON}) ?name|"
    rf"(.* )?(e ?mail|phone)( ?(address|{_ID}))?"
)
_FLAGS = ["y", "n", "yes", "no", "t", "f", "true", "false", "0", "1"]


def repeated_person(engine: Engine, table: str, schema: pa.Schema) -> str | None:
    """A column whose name says that it names people, and in which a value repeats.

    A household, a phone or a bare `id` is shared harmlessly if a person's own identifier shows that a row is a person.
    """
    words: dict[str, str] = {
        column.name: _words(column.name)
        for column in schema
        if column.type not in (BOOL, DATE, TIMESTAMP, pa.null()) and not pa.types.is_nested(column.type)
    }
    share = min(1, SAMPLE_ROWS / max(engine.rows(table), 1))
    for names in (_OWN, _LOOSE):
        row_is_person = False
        for column in (column for column in words if names.fullmatch(words[column])):
            parts = engine.survey(table, column, partial(_hashes, share))
            hashes = np.concatenate([np.zeros(0, np.uint64), *parts])
            hashes.sort()
            if not (hashes[1:] == hashes[:-1]).any():
                row_is_person |= len(hashes) > 0.9 * share * engine.rows(table)
            elif not all(engine.survey(table, column, _is_flag)):  # as in `student`, yes or no
                return column
        if row_is_person:
            break
    return None


def strays(engine: Engine, table: str, column: str, keys: pa.Array) -> list[Any]:
    """Up to three values of a column that are not among `keys`."""
    found = engine.survey(table, column, partial(_strays, keys))
    return sorted({value for values in found for value in values})[:3]


def _words(name: str) -> str:
    plain = "".join(letter for letter in normalize("NFD", name) if not combining(letter))
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", plain)).lower()


def _hashes(share: float, values: pa.Array) -> Hashes:
    values = canonical(values).drop_null()
    hashes = hash_rows([values], len(values), 1)
    return hashes if share == 1 else hashes[hashes < np.uint64(share * 2.0**64)]


def _is_flag(values: pa.Array) -> bool:
    distinct = decoded(canonical(values).unique()).drop_null()
    return len(distinct) < 2 * len(_FLAGS) and all(
        value.lower() in _FLAGS if distinct.type == STRING else value in (0, 1) for value in distinct.to_pylist()
    )


def _strays(keys: pa.Array, values: pa.Array) -> list[Any]:
    if pa.types.is_dictionary(values.type):
        if len(values.dictionary) <= len(values) and not _strays(keys, values.dictionary):
            return []
        values = decoded(values.unique())
    values = canonical(values).drop_null()
    known = pc.is_in(values, keys)
    return [] if known.true_count == len(known) else list(values.filter(pc.invert(known)).unique()[:3].to_pylist())
