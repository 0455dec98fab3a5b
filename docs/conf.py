"""Build with: .ci/uv run --group docs sphinx-build -W docs docs/_build"""

project = "sklearn_decentral"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
html_theme_options = {"page_width": "1200px"}
html_show_copyright = False

napoleon_google_docstring = False
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator"}


def skip_scikit_learn(app, what, name, member, skip, options):
    """scikit-learn's own methods refer to pages of its manual."""
    is_theirs = (getattr(member, "__module__", None) or "").startswith("sklearn.")
    return True if is_theirs or name.endswith("_request") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_scikit_learn)
