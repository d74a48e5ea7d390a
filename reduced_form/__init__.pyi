from .cells import CellEffect as CellEffect
from .cells import cell_effect as cell_effect
from .cells import cell_means_loglik as cell_means_loglik
from .regressors import RegressorEffects as RegressorEffects
from .strata import StratumEffects as StratumEffects
