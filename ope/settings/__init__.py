"""An analysis as named settings, which the command and the report share.

They come from `options` or a file of `parameters`, and `analysis` turns them into answers.
"""
