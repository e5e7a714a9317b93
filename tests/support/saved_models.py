"""Scores a saved model by running it, and not from spans that were stored."""

from trainables.inference.answering import predict_split, threshold_of


def score_saved_model(model, dataset, name):
    split = dataset.split(name)
    return predict_split(model, split).metrics(split, threshold_of(model))
