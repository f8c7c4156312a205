"""A Parquet file as cells of text, so that all that follows is the same as for a text file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pdeopt.errors import InputError
from pdeopt.tables import limits
from pdeopt.tables.arrow import as_numpy, pa, pc
from pdeopt.tables.cells import TextCells
from pdeopt.tables.numbers import spell

PARQUET = b"PAR1"  # how the file begins


@dataclass(frozen=True)
class ParquetSheet:
    """The names of the columns count as row 1."""

    table: pa.Table
    decimal: str  # the mark with which numbers are spelt
    name: str = ""
    separator: str = ""

    @property
    def height(self) -> int:
        return len(self.table) + 1

    def rows(self) -> Iterator[list[str]]:
        yield self.table.column_names

    def cells_below(self, header: list[str], header_row: int) -> TextCells:
        """The (k, n) cells under the k headers."""
        return TextCells.chained(map(self._as_text, self.table.columns)).in_columns(len(header))

    def _as_text(self, column: pa.ChunkedArray) -> TextCells:
        """A column that has no text, such as one of lists or of images, is blank."""
        try:
            encoded = column.combine_chunks().dictionary_encode()
            values = encoded.dictionary
            numeric = pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)
            if pa.types.is_boolean(values.type):
                values = values.cast(pa.int8())
            if pa.types.is_duration(values.type):  # its text would be a count of some unnamed unit
                raise pa.ArrowInvalid
            texts = spell(values, self.decimal) if numeric else pc.utf8_trim_whitespace(values.cast(pa.string()))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return TextCells.of(pa.repeat("", len(column)))
        index = as_numpy(encoded.indices.cast(pa.int32()).fill_null(len(texts)))
        return TextCells(pa.concat_arrays([texts.fill_null(""), pa.array([""])]), index)


def parquet_sheet(path: Path, content: bytes, decimal: str) -> ParquetSheet:
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(content))
        about = file.metadata
        limits.within(path, about.num_rows, limits.MAX_ROWS, "rows")
        limits.within(path, about.num_columns, limits.MAX_COLUMNS, "columns")
        groups = [about.row_group(group) for group in range(about.num_row_groups)]
        cells = sum(group.column(column).num_values for group in groups for column in range(group.num_columns))
        limits.within(path, cells, limits.MAX_CELLS, "cells")  # Each entry of a list counts.
        limits.within(path, sum(group.total_byte_size for group in groups), limits.MAX_UNPACKED, "bytes when unpacked")
        # A text is stored once, however many cells have it, and so it must stay in memory.
        texts = range(about.num_columns)
        file = ParquetFile(pa.BufferReader(content), read_dictionary=texts, page_checksum_verification=True)
        table = file.read(use_threads=False)
        table.validate(full=True)
        return ParquetSheet(table, decimal)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: is not a readable Parquet file ({error}); write it again, or as CSV") from None
