"""Files as tables: text and workbooks become named columns of numbers, times and names.

From a file   table_finder, limits                      its sheet, its header and its data
              text_files, odd_rows, workbooks, parquet  each format as cells of text
The table     table, cells, headers                     columns by name
Numbers       numbers, sentinels, units, column_units
Times         times, timestamps, numeric_times, zones
Tools         arrow, groups, json_values
"""
