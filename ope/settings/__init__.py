"""An analysis as named settings, which the command and the report share.

They come from `options` or a file of `parameters`, and become the library's `keywords`. `study`
reads the log and makes the policies that they name, and `analysis` gives the answers. `spelling`
goes the other way, from the library's words to the command's.
"""
