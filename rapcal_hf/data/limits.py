"""Size limits far above real use, so that an oversized file is rejected before it exhausts the memory."""

MAX_FIELD_CHARACTERS = 4_000_000
MAX_ROW_CHARACTERS = 16_000_000
MAX_NESTING = 32
MAX_COLUMNS = 16_384
MAX_XLSX_UNPACKED_BYTES = 1_000_000_000
# Spreadsheets compress about 10 to 1. Small files are exempt, since they do no harm at any ratio.
MAX_XLSX_PACKING_RATIO = 200

ROW_TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters"
TOO_DEEP = f"is nested deeper than the limit of {MAX_NESTING} levels"
