# mgcv's side of the studies of smooths: Rscript mgcv.R job.json answer.json
suppressMessages({
  library(mgcv)
  library(jsonlite)
})

# Each row's log predictive density, from the folds that leave it out.
score <- function(job, rows) {
  formula <- as.formula(job$formula)
  scores <- numeric(nrow(rows))
  for (fold in unique(rows$fold)) {
    out <- rows$fold == fold
    fit <- gam(formula, data = rows[!out, ], method = "REML")
    curve <- predict(fit, rows[out, ], se.fit = TRUE, unconditional = TRUE)
    sd <- sqrt(curve$se.fit^2 + fit$sig2)
    scores[out] <- dt((rows$y[out] - curve$fit) / sd, df.residual(fit), log = TRUE) - log(sd)
  }
  scores
}

# For each replicate: the share of the centred true curve within the pointwise 95% band, whether
# all of it is within the simultaneous band, and the pointwise band's mean width.
cover <- function(job, rows) {
  set.seed(0)
  each <- sapply(split(rows, rows$replicate), function(own) {
    fit <- gam(as.formula(job$formula), data = own, method = "REML")
    basis <- predict(fit, data.frame(x = job$grid), type = "lpmatrix")
    basis[, 1] <- 0
    covariance <- vcov(fit, unconditional = TRUE)
    sd <- sqrt(rowSums((basis %*% covariance) * basis))
    errors <- abs(basis %*% coef(fit) - (job$truth - mean(own$truth))) / sd
    draws <- basis %*% t(rmvn(4000, 0 * coef(fit), covariance))
    reach <- quantile(apply(abs(draws) / sd, 2, max), 0.95)
    c(mean(errors <= qnorm(0.975)), max(errors) <= reach, mean(2 * qnorm(0.975) * sd))
  })
  t(each)
}

# The seconds that each repeat takes, and the fitted means of the first rows.
time <- function(job, rows) {
  seconds <- numeric(job$repeats)
  for (i in seq_along(seconds)) {
    seconds[i] <- system.time(fit <- eval(str2lang(job$call)))[["elapsed"]]
  }
  list(seconds = I(seconds), fitted = head(fitted(fit), 500))
}

paths <- commandArgs(trailingOnly = TRUE)
job <- fromJSON(paths[1])
write_json(get(job$task)(job, read.csv(job$rows)), paths[2], digits = NA)
