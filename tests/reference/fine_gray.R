# Writes fine_gray.json. Run from the top of the repository.
library(survival)
library(cmprsk)
d <- read.csv("datasets/mgus2.csv")
d <- d[complete.cases(d), ][1:500, ]
d$id <- seq_len(nrow(d))
d$years <- ceiling(d$time / 12)
d$band <- d$id %% 3
out <- list()

# Censoring by group. The groups are followed for different times.
e <- d
e$cause[e$time > 100 + 80 * e$band] <- 0
e$time <- pmin(e$time, 100 + 80 * e$band + e$id %% 7)
e$years <- ceiling(e$time / 12)
for (clock in c("time", "years")) for (cause in 1:2) {
  fit <- crr(e[[clock]], e$cause, cbind(e$age, e$band), cengroup = e$band, failcode = cause,
             gtol = 1e-12, maxiter = 50)
  out$groups <- c(out$groups, list(list(
    clock = clock, cause = cause, params = fit$coef, cov = fit$var, llf = fit$loglik)))
}

# Delayed entry, with many ties between entries, censorings and failures.
d$entry <- pmin(d$id %% 5, d$years - 1)
for (ties in c("breslow", "efron")) for (by in c("", "+ strata(sex)")) {
  rows <- finegray(as.formula(paste("Surv(entry, years, factor(cause)) ~ age + mspike + id", by,
                                    if (by != "") "+ I(sex)")), d, id = id, etype = "1")
  rows$sex <- d$sex[rows$id]
  fit <- coxph(as.formula(paste("Surv(fgstart, fgstop, fgstatus) ~ age + mspike", by)), rows,
               weights = fgwt, cluster = id, ties = ties, eps = 1e-11)
  curve <- if (by == "") summary(survfit(fit, data.frame(age = 70, mspike = 1.5)), c(3, 10, 20))
  out$entry <- c(out$entry, list(list(
    ties = ties, by = by, params = coef(fit), cov = vcov(fit), llf = fit$loglik[2],
    incidence = 1 - curve$surv)))
}
jsonlite::write_json(out, "tests/reference/fine_gray.json", digits = 12, auto_unbox = TRUE)
