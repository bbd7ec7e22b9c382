"""How `fit_dynamics` turns a fit of single steps into a model that predicts many."""
