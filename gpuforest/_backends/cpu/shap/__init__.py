"""SHAP values: the twins of `kernels/shap/`."""
