from .commands.study import run_study as run_study
from .engine.distributions import Categorical as Categorical
from .engine.distributions import LogNormal as LogNormal
from .engine.distributions import Normal as Normal
from .engine.distributions import Poisson as Poisson
from .engine.model import Model as Model
from .engine.model import Parameter as Parameter
from .engine.model import Types as Types
from .fit import Fit as Fit
from .kernel.regressor import KernelRegression as KernelRegression
from .moments import match_moments as match_moments
from .prediction import simulate as simulate
from .problem import Problem as Problem
from .report.record import load_results as load_results
from .resampling.bootstrap import bootstrap as bootstrap
from .resampling.monte_carlo import monte_carlo as monte_carlo
from .resampling.profile import profile_interval as profile_interval
from .resampling.types import choose_types as choose_types
from .schooling.design import design_schedule as design_schedule
from .schooling.fit import SchoolingFit as SchoolingFit
from .schooling.method import SchoolingEffects as SchoolingEffects
from .schooling.model import SchoolingModel as SchoolingModel
from .semiparametric import SemiparametricEffects as SemiparametricEffects
from .settings import InputError as InputError
from .studies.fit_file import load_problem as load_problem
from .studies.frozen import load_rules as load_rules

__version__: str
