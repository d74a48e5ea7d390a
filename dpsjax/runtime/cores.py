"""The limit on cores, which the packages that never import JAX obey too."""

from evaluation.cores import set_cores as set_cores
