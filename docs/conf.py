"""Sphinx's settings. `make docs` builds the site into build/docs."""

import re

import ripple_env
from ripple_agents.training import settings

project = "Ripple"
release = ripple_env.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"Ripple {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False
smartquotes = False  # it would turn the two hyphens of a flag into a dash

default_role = "literal"  # docstrings put code in single backticks, as Markdown does
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"


def training_settings_tables():
    """Return a Markdown table for each group of the training settings."""
    lines = []
    for group in (settings.HYPERPARAMETER, settings.MODEL, settings.RUN):
        lines += ["", f"| {group} | in SB3 | default | meaning |", "|---|---|---|---|"]
        for name in settings.names_in_groups(group):
            declared = settings.FIELDS[name].metadata
            sb3_name = f"`{declared['sb3']}`" if declared["sb3"] else ""
            default = settings.describe_default(name)
            lines.append(f"| `{name}` | {sb3_name} | {default} | {declared['meaning']} |")
    return "\n".join(lines)


myst_enable_extensions = ["substitution"]
myst_heading_anchors = 3
myst_substitutions = {"training_settings": training_settings_tables()}


def link_to_site_pages(app, page, source):
    """Point links to the top-level Markdown files at the pages that include them."""
    for name, stub in {
        "README": "index",
        "CONTRIBUTING": "contributing",
        "CHANGELOG": "changelog",
    }.items():
        source[0] = source[0].replace(f"](../{name}.md", f"]({stub}.md")


def rebase_links(app, path, page, source):
    """Make the links of an included top-level file relative to this folder."""
    source[0] = re.sub(r"\]\((?!#|https?:)", "](../", source[0]).replace("](../docs/", "](")
    link_to_site_pages(app, page, source)


def mark_examples_as_code(app, kind, name, documented, options, lines):
    """Show the indented lines under a docstring's "Example:" as Python."""
    if "Example:" in lines:
        index = lines.index("Example:")
        lines[index : index + 1] = ["For example:", "", ".. code-block:: python"]


def setup(app):
    app.connect("source-read", link_to_site_pages)
    app.connect("include-read", rebase_links)
    app.connect("autodoc-process-docstring", mark_examples_as_code, priority=0)  # before napoleon
