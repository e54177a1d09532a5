"""Reads a Parquet file, and measures what it unpacks to without unpacking it."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dlmjax.files import Json

_VALUE_BYTES = 8
"""What a number, or the place of a text, takes once unpacked."""
_BATCH_ROWS = 1024
_BATCH_BYTES = 32 * 2**20


def rows(content: bytes) -> Iterator[Json]:
    """Yields the file's rows."""
    for batch in pq.ParquetFile(pa.BufferReader(content)).iter_batches(_BATCH_ROWS):
        columns = [_as_written(column) for column in batch.columns]
        yield from pa.RecordBatch.from_arrays(columns, batch.schema.names).to_pylist()


def unpacked_size(content: bytes, limit: int) -> int:
    """Returns the bytes that the file's values take. It stops counting once past the limit."""
    total = 0
    for size in _sizes(content):
        total += size
        if total > limit:
            break
    return total


def _as_written(column: pa.Array) -> pa.Array:
    """Widens float32 by way of its digits, since 0.1 would otherwise become 0.10000000149."""
    is_single = pa.types.is_float32(column.type)
    return column.cast(pa.string()).cast(pa.float64()) if is_single else column


def _sizes(content: bytes) -> Iterator[int]:
    """Yields the parts of the unpacked size, first those that the file's footer gives."""
    file = pq.ParquetFile(pa.BufferReader(content))
    packed_texts = []
    for group in range(file.num_row_groups):
        for index, column in enumerate(file.schema):
            chunk = file.metadata.row_group(group).column(index)
            stored = chunk.total_uncompressed_size
            yield max(stored, chunk.num_values * max(column.length, _VALUE_BYTES))
            is_packed = chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings
            if column.physical_type == "BYTE_ARRAY" and is_packed:
                packed_texts.append((group, column.path, chunk))

    # These encodings store a text that repeats only once, so the footer cannot tell their size.
    as_dictionaries = pq.ParquetFile(
        pa.BufferReader(content), read_dictionary=list({path for _, path, _ in packed_texts})
    )
    for group, path, chunk in packed_texts:
        stored = chunk.total_uncompressed_size
        yield -stored  # It was counted above.
        if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
            # No text is longer than its whole chunk, which bounds a batch.
            batches = file.iter_batches(max(1, _BATCH_BYTES // stored), [group], [path])
        else:
            batches = as_dictionaries.read_row_group(group, [path]).to_batches()
        yield from (_text_bytes(column) for batch in batches for column in batch.columns)


def _text_bytes(array: pa.Array) -> int:
    """Returns the bytes of the texts in an array, counting a repeated one each time."""
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes
