"""Parquet files, and the Arrow tables behind `datasets`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rapcal_hf.core.rows import Row
from rapcal_hf.data.class_labels import with_label_names
from rapcal_hf.data.formats import Records
from rapcal_hf.data.formats.common import Chunks, json_text, spooled, writing_row
from rapcal_hf.data.limits import MAX_ROW_CHARACTERS, ROW_TOO_LONG
from rapcal_hf.data.options import ReadOptions
from rapcal_hf.errors import InputError

# Tags a column whose values share no Arrow type and are therefore stored as JSON text.
_AS_JSON = {b"rapcal_hf.encoding": b"json"}
_BATCH_ROWS = 1024
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def read(path: Path, name: str, options: ReadOptions) -> Records:
    number = 0
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            schema = file.schema_arrow
            if len(set(schema.names)) < len(schema.names):
                raise InputError(f"{name} has two columns of the same name. Rename one.")
            as_json = [field.name for field in schema if field.metadata == _AS_JSON]
            features = _features(schema)
            for batch in _batches(file, name):
                records = batch.to_pylist()
                for record in records:
                    for column in as_json:
                        record[column] = record[column] and json.loads(record[column])
                yield from enumerate(with_label_names(records, features), number + 1)
                number += len(records)
    except (InputError, PermissionError):
        raise
    except (*_CONVERSION_ERRORS, OSError, RecursionError) as error:
        place = f"{name}, after row {number}," if number else name
        raise InputError(f"{place} is damaged or not a Parquet file ({error}).") from error


def write(rows: Iterable[Row], path: Path, name: str) -> None:
    with spooled(rows, path) as (columns, chunks):
        schema = _schema(chunks, columns)
        written = 0
        with pq.ParquetWriter(path, schema) as writer:
            for chunk in chunks():
                writer.write_table(_table(chunk, columns, schema, name, written))
                written += len(chunk)


def to_arrow(rows: Sequence[Row], columns: list[str]) -> pa.Table:
    return _table(rows, columns, _schema(lambda: [rows], columns), "the Dataset", 0)


def _features(schema: pa.Schema) -> dict[str, object]:
    """The column types that `datasets` notes in the files that it writes."""
    match json.loads((schema.metadata or {}).get(b"huggingface", "{}")):
        case {"info": {"features": dict(features)}}:
            return features
    return {}


def _batches(file: pq.ParquetFile, name: str) -> Iterator[pa.RecordBatch]:
    passed = 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        row_bytes = group.total_byte_size / max(group.num_rows, 1)
        if row_bytes > 4 * MAX_ROW_CHARACTERS:  # A character takes four bytes at most.
            raise InputError(f"{name}, from row {passed + 1}: {ROW_TOO_LONG}.")
        # A long value that repeats is stored once, so a small group can still unpack to a great size.
        rows = int(MAX_ROW_CHARACTERS // max(row_bytes, min(group.total_byte_size, MAX_ROW_CHARACTERS) / 16, 1))
        yield from file.iter_batches(min(max(rows, 1), _BATCH_ROWS), row_groups=[index], use_threads=False)
        passed += group.num_rows


def _schema(chunks: Chunks, columns: list[str]) -> pa.Schema:
    """Give each column the Arrow type that holds all of its values unchanged, or else JSON text."""
    types: dict[str, pa.DataType | None] = dict.fromkeys(columns, pa.null())
    for chunk in chunks():
        for column, so_far in types.items():
            if so_far is not None:
                types[column] = _widened(so_far, [row.get(column) for row in chunk])
    # Widening can change earlier values: a struct gives each dictionary the keys of all the others.
    for chunk in chunks():
        for column, kind in types.items():
            if kind is not None and not _holds(kind, [row.get(column) for row in chunk]):
                types[column] = None
    return pa.schema(
        pa.field(str(column), pa.string(), metadata=_AS_JSON) if kind is None else pa.field(str(column), kind)
        for column, kind in types.items()
    )


def _widened(so_far: pa.DataType, values: list[object]) -> pa.DataType | None:
    try:
        schemas = [pa.schema([("value", kind)]) for kind in (so_far, pa.infer_type(values))]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _CONVERSION_ERRORS:
        return None


def _holds(kind: pa.DataType, values: list[object]) -> bool:
    try:
        array = pa.array(values, kind)
    except _CONVERSION_ERRORS:
        return False
    if "struct<>" in str(kind):  # Parquet has no empty struct.
        return False
    # Arrow would turn True into 1.0 among floats, and a string into a list of characters among lists.
    if pa.types.is_floating(kind) and any(isinstance(value, bool) for value in values):
        return False
    if pa.types.is_list(kind) and any(isinstance(value, str | bytes) for value in values):
        return False
    return "struct" not in str(kind) or array.to_pylist() == values


def _table(rows: Sequence[Row], columns: list[str], schema: pa.Schema, name: str, rows_before: int) -> pa.Table:
    arrays = []
    for column, field in zip(columns, schema, strict=True):
        values = [row.get(column) for row in rows]
        if field.metadata == _AS_JSON:
            values = [_as_json(value, name, number) for number, value in enumerate(values, rows_before + 1)]
        arrays.append(pa.array(values, field.type))
    return pa.Table.from_arrays(arrays, schema=schema)


def _as_json(value: object, name: str, number: int) -> bytes | None:
    with writing_row(name, number):
        return None if value is None else json_text(value).encode()
