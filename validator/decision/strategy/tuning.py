"""The constants of the strategy. They set cost and power; no stored verdict depends on them.

"Tuned" means fitted with `make benchmark` on the first halves of the noise traces, for the fewest
benchmark processes at the documented power. Run it after any change.
"""

# Allocation of the error rate.
ERROR_RATE = 0.008  # the guarantee is 1%; the rest is a margin for violated assumptions
FINALIST_SHARES = (0.8, 0.12, 0.04, 0.02, 0.02)  # tuned; the first finalist nearly always wins
PUBLISHED_ERROR_SHARE = 0.25  # not tuned; a published ACF was confirmed once, and needs less
ANALYSIS_GROWTH = 1.35  # tuned; the ratio of the pair counts of consecutive interim analyses
ANALYSIS_DECAY = 0.8  # tuned; the ratio of their error rates, below 1 as most runs end early

# Pair counts.
MIN_PAIRS = 10  # the fewest whose signed-rank test reaches an error rate of 0.001
MAX_PAIRS = 400  # tuned; shared by all new candidates
MIN_EXTRA_PAIRS = 20  # tuned; allowed after a finalist's first analysis, once MAX_PAIRS is spent
MAX_FIRST_ANALYSIS_PAIRS = 2000  # an interval's memory is quadratic in its pair count
MEAN_TEST_PAIR_LIMIT = 100  # tuned; after this many, a worse mean is not attributed to noise

# Allocation of time. Not tuned.
SCREENING_TIME_SHARE = 0.5  # of the remaining budget
PUBLISHED_TIME_SHARE = 1 / 3  # of the remaining budget, reserved to confirm the published ACF
SOAK_TIME_SHARE = 0.25  # of the whole budget, at most, for one soak
MAX_INVALID_ROUNDS = 20  # consecutive rounds that telemetry may invalidate

# Estimates.
TRIM = 0.15  # tuned; the fraction cut from each end
POOLED_CEILING = 3.5  # tuned; residuals are clipped at this multiple of their median
MAX_POOLED_WEIGHT = 15  # tuned; the weight of the pooled variance, in pairs
APPROXIMATE_INTERVAL_Z = 2.1  # about 95%, for the interval of an arm that was not confirmed
CONFIRMATION_Z = 3.3  # the approximate critical value of a late interim analysis
POWER_Z = 0.8  # 80% power

# Screening. All tuned.
MIN_ROUNDS = 2
MAX_ROUNDS = 60
PROMISING_Z = 0.8  # standard errors by which the leader must exceed its margins to be a finalist
LEADING_Z = 1.3  # standard errors by which it must be no worse than each other contender
TRAILING_Z = 1.6  # standard errors behind the leader at which an arm is paused

# Futility. All tuned. An effect is a log gain minus its margin.
FUTILITY_MIN_PAIRS = 6  # confirmation pairs before the first futility test
FUTILITY_ODDS = 22  # the likelihood ratio at which Wald's test stops
FUTILITY_Z = 3.0
SMALL_EFFECT_FUTILITY_Z = 1.3  # replaces FUTILITY_Z once EFFECT is ruled out
NOISY_FUTILITY_Z = 2.2  # replaces it where even MAX_EFFECT is undetectable
STABLE_PAIRS = 20  # pairs before either replacement applies
EFFECT = 0.01  # an effect of this size must be detected
QUIET_EFFECT_SPREADS = 1.5  # so must one of this many spreads, if that is smaller
NOISY_EFFECT_SPREADS = 0.4  # an effect below this many spreads may be missed
MAX_EFFECT = 0.02  # but not one of this size
MIN_EFFECT = 0.005  # an effect of this size is never abandoned as too near the margin
VARIANCE_INFLATION_DEGREES = 12  # the degrees of freedom at which a variance is doubled
SPREAD_SIGN_TEST_Z = 3.0  # of a sign test on the spread of trials within each pair

# Slowdowns.
MIN_SLOWDOWN = 0.0025  # from replays: drift within a round biases identical code by up to this
SLOWER_Z = 2.4  # tuned; an error rate of about 1%
RECHECK_SLOWER_Z = 3.3  # about 0.05%, since `slower` fails a re-check
OUTLIER_RATIO = 5  # tuned; a slowdown is an arm's own at this multiple of the baseline's largest
OUTLIER_SLOWDOWN = 0.5  # tuned; or at this size, whatever the baseline's outliers are
RULE_OF_THREE = 3  # an event unseen in n processes has a rate under 3/n, with 95% confidence

ABLATION_ERROR_RATE = 0.025  # each side of a 95% interval

# Outlier trials. Not tuned.
MAX_SKEW = 2.0  # above this, outliers make up more than half of a process's mean
SKEWED_PROCESS_LIMIT = 3  # this many such processes end the run
SKEWED_SHARE_LIMIT = 0.1  # if they are also this fraction of all timed processes

# Deferred candidates. All tuned on the modelled search.
FIRST_BATCH_SIZE = 15  # the rest follow if these too show an unreliable ranking
DEFERRED_ROUNDS = 16  # replaces MAX_ROUNDS after halving, as the survivors are nearly equal
MIN_REPRODUCED_SHARE = 0.5  # the ranking is unreliable if less of the claimed gain is reproduced
NOISY_SPREAD = 0.008  # or if the spread of a paired difference exceeds this
NOISY_SPREAD_PER_GAP = 0.3  # and this fraction of the score gap to the batch's last row
MAX_SCORE_ERROR = 0.009  # or if the scores mispredict the leaders' differences by more than this

# Successive halving of the activated candidates. All tuned on the modelled search.
HALVING_KEPT_SHARE = 0.6  # of the candidates, after each stage
HALVING_ROUND_GROWTH = 1.5  # the ratio of the total round counts after consecutive stages
HALVING_SURVIVORS = 5  # it ends at this many candidates, or fewer
HALVING_CUTOFF_RANK = 3  # a candidate that clearly trails this one is eliminated early
HALVING_FUTILITY_ROUNDS = 5  # from this many rounds, one baseline outlier is trimmed
HALVING_TRIM = 0.3  # the fraction cut from each end; with three values this gives the median

# Switching to a better finalist. All tuned on the modelled search.
MAX_SWITCHES = 1  # later finalists have too little of the error rate to benefit
SWITCH_MIN_PAIRS = 20
SWITCH_REQUIRED_PAIRS = 300  # a finalist that needs this many pairs may be switched

# Search. Not tuned.
REMEASURED_SHARE = 0.3  # processes that measure leaders again, per process that scored a candidate
REMEASURED_PER_ROUND = 15  # leaders for each baseline process
MIN_RELIABILITY = 0.1  # estimates keep at least this share of their distance from the median
SEARCH_WINDOW = 3  # generations that are compared with as many before them
SEARCH_MIN_GAINS = 30  # in each window, before the search may stop
SEARCH_MIN_IMPROVEMENT = 0.001  # a log gain

# The base comparison. Not tuned.
BASE_FIRST_ANALYSIS_SHARE = 0.2  # of the error rate, at least
BASE_STABLE_PAIRS = 50  # it ends here, unless the slowdown may exceed `fail-on-regression`
BASE_MAX_PAIRS = 200
