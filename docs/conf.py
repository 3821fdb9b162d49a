"""Sphinx's settings. The source folder is the repository's root, so that links work there as they do on the site."""

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

project = "filterbank"
copyright = "the filterbank authors, under the MIT licence"
root_doc = "docs/index"
include_patterns = ["docs/**", "notebooks/*.ipynb", "data/README.md", "CHANGELOG.md"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
nitpicky, nitpick_ignore = True, [("py:class", "torch.Tensor")]

myst_heading_anchors = 3
nb_execution_mode, nb_execution_cache_path = "cache", "build/notebooks"
nb_execution_timeout, nb_execution_raise_on_error, nb_output_stderr = 600, True, "remove"
nb_merge_streams = True

autodoc_typehints, autodoc_member_order, autodoc_preserve_defaults = "none", "bysource", True
napoleon_use_ivar, add_module_names = True, True
toc_object_entries_show_parents = "hide"

html_theme, html_title = "furo", "filterbank"
html_static_path, html_css_files = ["static"], ["site.css"]
html_copy_source = False


def setup(app: Sphinx) -> None:
    app.add_lexer("csv", TextLexer)
