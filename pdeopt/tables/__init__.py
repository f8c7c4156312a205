"""Files as tables: text and workbooks become named columns of numbers, times and names."""
