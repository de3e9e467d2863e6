"""Training programs with known faults, and healthy ones that look odd. All are model-labelled.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository), or is made up.
"""
