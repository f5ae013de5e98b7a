title: Is This Policy Safe to Ship?
author: the ope-book contributors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [_ext, _templates]

# Outputs are committed. `python make.py refresh` renews them and nbval checks them.
execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

bibtex_bibfiles: [references.bib]

sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx-mathjax-offline
  local_extensions:
    chapters: book/_ext
    search: book/_ext
  config:
    autodoc_member_order: bysource
    autodoc_typehints: description
    autodoc_typehints_description_target: documented
    bibtex_default_style: plain
    bibtex_reference_style: author_year
    # Copy what can be pasted: no prompts, and no output.
    copybutton_exclude: .linenos, .gp, .go
    copybutton_selector: >-
      :not(.output, .highlight-text, .cell_output .highlight-python) > div.highlight pre
    default_role: literal # `name` in a docstring is code
    myst_heading_anchors: 3
    napoleon_use_ivar: true # attributes as a short list
    nb_merge_streams: true
    nb_render_markdown_format: myst
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    templates_path: [_templates]
    html_theme_options:
      navbar_persistent: [] # or the search bar appears twice
      home_page_in_toc: true
      use_fullscreen_button: false
      search_bar_text: Search this book
