"""Numbers that define the forest. Both back ends read them; kernels get them as macros."""

MISSING_CODE = 65535  # the code of NaN; values take the codes below it
SMALL_NODE = 64  # a node of at most this many distinct rows is searched exactly
N_BUCKETS = 64  # buckets in the histogram of a larger node
ZOOM_BITS = 5  # a zoom divides each of two buckets into 2**ZOOM_BITS
TARGET_BITS = 16  # resolution of regression targets in the split search
MEAN_BITS = 40  # Poisson's means are counted in 2**-MEAN_BITS steps, so that none is below 1
OFFSET_BITS = 66  # in those units, a node's least target counts as at most 2**OFFSET_BITS
WEIGHT_BITS = 19  # resolution of weights in the split search
PRODUCT_BITS = 36  # a weighted regression node's weight stays below 2**PRODUCT_BITS
SHORT_SUM = 2**16  # on a GPU, the draws of the rows that one warp counts stay below this
COUNT_BITS = 8  # a bag draws a row fewer than 2**COUNT_BITS times
DROP_STEPS = 2**15  # resolution of the chance that a light row's draw is discarded
MAX_STANDARD_VALUE = 2**20  # standardised values are held within this many deviations
LEAF_SUM_BITS = 62  # a leaf's fixed-point sums stay below 2**LEAF_SUM_BITS
LOSS_REST_BITS = 32  # of a row's squared error, are summed apart, below its whole part
MIN_EXPONENT = -900  # narrower target ranges count as 2**MIN_EXPONENT, so scales stay finite

MAX_ROWS = 2**30  # positions in a batch's row lists, and links to them, fit in int32
MAX_TERMS = 32  # columns in an oblique candidate: a warp picks them at once
MAX_CLASSES = 65535  # a label fits in uint16
MAX_WIDTH = 65535  # values in a leaf of several outputs: one for each, or for each of their classes
MAX_TARGET = 1e140  # squared targets times row counts stay finite
