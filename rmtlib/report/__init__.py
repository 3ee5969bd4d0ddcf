"""The report on a user's table. It needs the ``[report]`` extra.

`tables` reads the file, and `questions.Report` runs the diagnostics; `rmtlib.publishing` renders
the page. Each ``describe_*`` function returns one `answers.Answer`. Its sentences are for readers
without statistical training, and so avoid the technical terms of the code.
"""
