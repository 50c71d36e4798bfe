"""Sphinx settings for `make docs`, which needs no network."""

import gpuforest

project = "gpuforest"
author = "the gpuforest developers"
release = gpuforest.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "literal"  # docstrings mark code as Markdown does

autodoc_default_options = {
    "members": True,
    # Our own base classes are private, so their members are listed. scikit-learn's are not.
    "inherited-members": "BaseEstimator, _MetadataRequester, _SetOutputMixin, BaseException",
    "exclude-members": ", ".join(
        f"set_{method}_request" for method in ("fit", "score", "predict", "transform")
    ),
}
autodoc_typehints = "none"  # the docstrings give the types
napoleon_use_ivar = True
strip_signature_backslash = True  # else fitted attributes lose their last underscore

html_title = "gpuforest"
html_show_copyright = False
html_theme_options = {"page_width": "1150px"}
