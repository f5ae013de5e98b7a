# Jupyter Book insists on a file here. The real contents are in ../_toc.yml (see _ext/chapters.py).
format: jb-book
root: index
