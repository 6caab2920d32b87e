"""What gdjax knows of JAX's primitives. One that is not listed here is assumed to do anything."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SMOOTH_ELEMENTWISE = _names(
    "add add_any sub mul div neg pow integer_pow square sqrt rsqrt cbrt exp exp2 expm1 log log1p "
    "sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh logistic erf erfc erf_inv "
    "lgamma digamma real imag complex conj convert_element_type copy select_n and or not"
)
_KINKED_ELEMENTWISE = _names("abs max min sign floor ceil round clamp rem lt le gt ge eq ne")
ELEMENTWISE = _SMOOTH_ELEMENTWISE | _KINKED_ELEMENTWISE

# These only move, repeat or add up their operands' entries.
REARRANGING = _names(
    "broadcast_in_dim reshape squeeze slice transpose concatenate stack split unstack pad rev "
    "reduce_sum cumsum"
)
PRODUCTS = _names("mul dot_general conv_general_dilated")
INDEXING = _names("gather dynamic_slice")

CUSTOM_RULES = _names("custom_jvp_call custom_vjp_call")
CALLS = CUSTOM_RULES | _names("jit closed_call remat2 checkpoint")
CALLBACKS = _names("pure_callback io_callback")

# With their rough operations for each entry of the last operand, over the matrix's size.
LAPACK = dict.fromkeys(_names("cholesky lu triangular_solve"), 1) | dict.fromkeys(
    _names("eigh eig svd qr geqrf geqp3 householder_product schur hessenberg tridiagonal"), 20
)
SMOOTH = (
    _SMOOTH_ELEMENTWISE
    | REARRANGING
    | PRODUCTS
    | INDEXING
    | (CALLS - {"custom_vjp_call"})
    | _names("iota scan scatter scatter-add dynamic_update_slice reduce_prod cumprod fft")
)
# JAX differentiates these twice, in either mode. For any other, gdjax tries first.
DIFFERENTIABLE = (
    (SMOOTH - CUSTOM_RULES - {"scatter"})
    | _KINKED_ELEMENTWISE
    | _names(
        "reduce_max reduce_min reduce_and reduce_or argmax argmin sort stop_gradient is_finite"
    )
)
