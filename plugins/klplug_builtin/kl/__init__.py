"""The KL simplex: a Gaussian belief over portfolios, updated by KL projection onto a confidence constraint."""
