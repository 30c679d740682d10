# R's side of the sweep: a line of JSON in for each model, and a line of JSON out.
suppressMessages({
  library(lme4)
  library(mgcv)
  library(emmeans)
  library(jsonlite)
  library(survival)
}) # Some calls need MASS, ordinal and glmmTMB too.
# At its usual tolerance, emmeans estimates an empty cell if another input is in the thousands.
emm_options(lmer.df = "asymptotic", estble.tol = 1e-16)
SECONDS <- 20

estimates <- function(mean, se) list(mean = I(unname(mean)), se = I(unname(se)))
failure <- function(e) list(error = conditionMessage(e))

# For a second opinion: a search from starts of every size, since inputs are in raw units.
from_many_starts <- function(par, fn, lower, upper, control, ...) {
  sizes <- expand.grid(first = c(1, 30, 1e3), rest = 10^seq(-9, 1, 2))
  best <- list(objective = Inf)
  for (i in seq_len(nrow(sizes))) {
    size <- c(sizes$first[i], rep(sizes$rest[i], length(par) - 1))
    found <- try(nlminb(par * size, fn, scale = 1 / size, lower = lower), silent = TRUE)
    if (is.list(found) && is.finite(found$objective) && found$objective < best$objective) best <- found
  }
  list(par = best$par, fval = best$objective, conv = 0)
}

coefficients_of <- function(fit) {
  mean <- switch(class(fit)[1],
    lmerMod = , glmerMod = fixef(fit, add.dropped = TRUE),
    glmmTMB = fixef(fit)$cond,
    clmm = fit$beta,
    coef(fit)
  )
  if (inherits(fit, c("polr", "clmm")) && is_deficient(fit)) return(NULL)
  if (inherits(fit, "gam")) {
    if (fit$rank < length(mean)) return(NULL)
    # mgcv centres its smooths, so its intercept is not ours.
    mean <- mean[seq_len(fit$nsdf)][-1]
  }
  # When a column is dropped, the others' coefficients depend on which one it was.
  if (anyNA(mean) || !length(mean)) return(NULL)
  covariance <- if (inherits(fit, "glmmTMB")) vcov(fit)$cond else vcov(fit)
  se <- sqrt(diag(as.matrix(covariance)))[names(mean)]
  c(estimates(mean, se), list(names = I(names(mean))))
}

is_deficient <- function(fit) {
  x <- model.matrix(nobars(formula(fit)[-2]), get("rows", environment(formula(fit))))
  qr(x)$rank < ncol(x)
}

# The likelihood's own parameter, under our name. A shape that ran off to Poisson has no value.
dispersion_of <- function(fit) {
  if (inherits(fit, "survreg")) {
    return(if (fit$dist == "weibull") list(shape = 1 / fit$scale) else list(sigma = fit$scale))
  }
  if (inherits(fit, c("polr", "clmm"))) return(list())
  found <- switch(sub("\\(.*", "", family(fit)$family),
    gaussian = list(sigma = if (inherits(fit, "gam")) sqrt(fit$sig2) else sigma(fit)),
    `Negative Binomial` = list(shape = if (inherits(fit, "gam")) fit$family$getTheta(TRUE) else fit$theta),
    nbinom2 = list(shape = sigma(fit)),
    Gamma = list(shape = 1 / sigma(fit)^2),
    beta = list(precision = sigma(fit)),
    list()
  )
  if (isTRUE(found$shape > 1e3)) list() else found
}

# The expected response at each row. clmm has none with its groups' effects.
expected <- function(fit) {
  switch(class(fit)[1],
    polr = drop(fitted(fit) %*% seq_along(fit$lev)),
    clmm = NULL,
    glmmTMB = predict(fit, type = "response"),
    survreg = predict(fit) * if (fit$dist == "weibull") gamma(1 + fit$scale) else 1,
    fitted(fit)
  )
}

scales_of <- function(fit) {
  scales <- dispersion_of(fit)
  if (!inherits(fit, "merMod") || isSingular(fit)) return(scales)
  parts <- subset(as.data.frame(VarCorr(fit)), grp != "Residual")
  first <- sub("(Intercept)", "Intercept", parts$var1, fixed = TRUE)
  what <- ifelse(is.na(parts$var2), paste0("sd(", first), paste0("cor(", first, ", ", parts$var2))
  c(scales, setNames(as.list(parts$sdcor), paste0(what, " | ", sub("\\.\\d+$", "", parts$grp), ")")))
}

ask <- function(question, fit, rows, offset, linked) {
  at <- lapply(question$at, unlist)
  grid <- if (question$method == "slopes") {
    specs <- if (is.null(question$by)) ~1 else question$by
    emtrends(fit, specs, var = question$input, delta.var = 1e-6, data = rows)
  } else {
    emmeans(fit, question$input, by = question$by, at = at, offset = offset, data = rows)
  }
  if (linked && question$method != "slopes") grid <- regrid(grid)
  if (question$method == "differences") grid <- contrast(grid, "revpairwise")
  table <- summary(grid, infer = FALSE)
  estimates(table[[attr(table, "estName")]], table$SE)
}

answer <- function(job) {
  rows <- as.data.frame(lapply(job$rows, function(x) as.numeric(unlist(x))))
  for (name in job$factors) {
    rows[[name]] <- factor(rows[[name]], labels = sprintf("[%d]", sort(unique(rows[[name]]))))
  }
  seconds <- system.time(fit <- eval(str2lang(job$call)), gcFirst = FALSE)[["user.self"]]
  # emmeans would hold offset(log(z)) at the mean of log z. Our rule holds z at its mean.
  offset <- if (!is.null(job$offset)) eval(str2lang(job$offset), lapply(Filter(is.numeric, rows), mean))
  list(
    seconds = seconds,
    criterion = if (inherits(fit, "gam")) 2 * unname(fit$gcv.ubre) else -2 * as.numeric(logLik(fit)),
    singular = inherits(fit, "merMod") && isSingular(fit),
    coefficients = coefficients_of(fit),
    scales = scales_of(fit),
    extremes = if (job$linked && !inherits(fit, "clmm")) I(range(if (inherits(fit, "polr")) fitted(fit) else expected(fit))),
    fitted = I(as.numeric(expected(fit)[unlist(job$predicted_rows) + 1])),
    questions = lapply(job$questions, function(question) {
      tryCatch(ask(question, fit, rows, offset, job$linked), error = failure)
    })
  )
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  warned <- character()
  setTimeLimit(cpu = SECONDS, transient = TRUE)
  result <- withCallingHandlers(
    tryCatch(answer(parse_json(line)), error = failure),
    warning = function(w) {
      warned <<- union(warned, conditionMessage(w))
      invokeRestart("muffleWarning")
    },
    message = function(m) invokeRestart("muffleMessage")
  )
  setTimeLimit()
  result$warnings <- I(warned)
  cat(toJSON(result, digits = I(17), auto_unbox = TRUE, na = "null", null = "null"), "\n")
  flush(stdout())
}
