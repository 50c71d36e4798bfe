"""The "imputation" of an imputer's file."""

from typing import Any

import numpy as np

from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._ensemble.imputation import Imputation, Step
from gpuforest._io.files import tables, trees
from gpuforest._io.files.fields import LARGEST, Fields, pack
from gpuforest._io.files.values import UnsavableError, read_value, write_value
from gpuforest._tables import Schema
from gpuforest._tables.categories import Levels
from gpuforest._tables.filling import Decoder, Form
from gpuforest._tables.sources import column_label


def write_imputation(fitted: Imputation) -> dict[str, Any]:
    return {
        "decoders": [_write_decoder(fitted.schema, *item) for item in fitted.decoders.items()],
        "had_blanks": pack(fitted.had_blanks),
        "steps": [
            {
                "column": column,
                "columns": tables.write_schema(forest.schema),
                "classes": forest.classes,
                "trees": trees.write_trees(forest.model.host_trees()),
            }
            for column, forest in fitted.steps
        ],
        "errors": fitted.errors,
        "n_rounds": fitted.n_rounds,
    }


def _write_decoder(schema: Schema, column: int, decoder: Decoder) -> dict[str, Any]:
    try:
        examples = write_value(list(decoder.examples))
    except UnsavableError as error:
        raise TypeError(
            f"Cannot save the values of column {column_label(schema.names, column)}: {error}. "
            "Convert them to numbers, text or dates, or pickle the imputer."
        ) from None
    return {"column": column, "form": decoder.form, "numbers": decoder.numbers, "cells": examples}


def read_imputation(fields: Fields, schema: Schema, device: str, wanted_device: str) -> Imputation:
    shape, decoders, steps = (schema.n_features,), {}, []
    for part in fields.parts("decoders"):
        column = part.integer("column", 0, schema.n_features - 1)
        decoders[column] = _read_decoder(part, isinstance(schema.encodings.get(column), Levels))
    for part in fields.parts("steps"):
        column, read = part.get("column", int), tables.read_schema(part.part("columns"))
        part.check("column", column in decoders, "has no decoder")
        part.check("columns", read.n_features == schema.n_features, "are not the table's")
        classes = part.array("classes", np.int64, (None,)) if part.has("classes") else None
        part.check("classes", classes is None or len(classes), "are empty")
        nodes = trees.read_trees(
            part.part("trees"), read, 1, () if classes is None else classes.shape
        )
        steps.append(Step(column, Fitted(Model(nodes, None, wanted_device), read, classes, device)))
    first_round = {step.column for step in steps[: len(decoders)]}
    fields.check("steps", first_round == decoders.keys(), "do not begin with one for each column")
    had_blanks, errors = fields.mask("had_blanks", shape), fields.array("errors", np.float64, shape)
    n_rounds = fields.integer("n_rounds", 1, 2**31)
    return Imputation(schema, device, decoders, had_blanks, steps, errors, n_rounds)


def _read_decoder(fields: Fields, has_levels: bool) -> Decoder:
    form, examples = fields.get("form", str), read_value(fields.get("cells", list))
    fields.check("form", form in ([Form.EXAMPLE] if has_levels else list(Form)), "is unknown")
    fields.check("cells", examples or form != Form.EXAMPLE, "are missing")
    numbers = fields.array("numbers", np.float64, (len(examples),), (-LARGEST, LARGEST))
    return Decoder(Form(form), numbers, examples)
