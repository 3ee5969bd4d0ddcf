"""Models of the data: a mixture specified by its moments, or a finite pool of rows."""
