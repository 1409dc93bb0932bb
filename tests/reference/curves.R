# Conditional, Fleming-Harrington and Turnbull curves, and rank tests, from R's survival.
# Run from this folder: Rscript curves.R. It reads ../data/follow_up.csv and writes curves.json.
library(survival)

d <- read.csv("../data/follow_up.csv")
d$p <- exp(-(d$stop / 16)^0.9)
times <- c(6, 12, 20)
at <- function(fit) {
  s <- summary(fit, times = times)
  list(at_risk = s$n.risk, survival = s$surv, se = s$std.err, lower = s$lower, upper = s$upper,
       hazard = s$cumhaz, hazard_se = s$std.chaz)
}
later <- survfit(Surv(stop, status) ~ arm, d, start.time = 4)
causes <- summary(survfit(Surv(stop, factor(cause)) ~ arm, d, start.time = 4), times = times)
by_site <- survdiff(Surv(stop, status) ~ arm + strata(site), d, rho = 1)
scores <- rowSums(by_site$obs - by_site$exp)
doses <- c(0, 1, 5)
pairs <- combn(c("a", "b", "c"), 2, function(two) {
  survdiff(Surv(stop, status) ~ arm + strata(site), d[d$arm %in% two, ])$pvalue
})

# A weighted test is the score test of a covariate that is the weight times the group.
two <- d[d$arm != "c", ]
two$b <- as.numeric(two$arm == "b")
pooled <- survfit(Surv(start, stop, status) ~ 1, two)
before <- stepfun(pooled$time, c(1, pooled$surv), right = TRUE)
late_score <- coxph(Surv(start, stop, status) ~ tt(b), two, ties = "exact", iter.max = 0,
                    tt = function(x, t, ...) x * (1 - before(t)))$score

# Visits every 2 to 5 units; some events are exact, and some come before the first visit.
gap <- 2 + d$id %% 4
d$lower <- ifelse(d$cause == 2, d$stop, gap * ((d$stop - 1) %/% gap))
d$upper <- ifelse(d$cause == 0, NA, ifelse(d$cause == 2, d$stop, d$lower + gap))
d$lower[d$lower == 0 & d$cause == 1] <- NA
turnbull <- survfit(Surv(lower, upper, type = "interval2") ~ arm, d)

out <- list(
  times = times,
  later = at(later),
  later_means = c(t(summary(later, rmean = 20)$table[, c("rmean", "se(rmean)")])),
  later_medians = c(quantile(later, 0.5)$quantile),
  later_entry = at(survfit(Surv(start, stop, status) ~ arm, d, start.time = 4)),
  later_causes = list(incidence = c(causes$pstate[, -1]), se = c(causes$std.err[, -1])),
  ties = at(survfit(Surv(stop, status) ~ arm, d, stype = 2, ctype = 2)),
  ties_entry = at(survfit(Surv(start, stop, status) ~ arm, d, stype = 2, ctype = 2)),
  ties_weighted = at(survfit(Surv(stop, status) ~ arm, d, stype = 2, ctype = 2, weights = w)),
  trend = sum(doses * scores)^2 / c(doses %*% by_site$var %*% doses),
  pairs = list(none = pairs, holm = p.adjust(pairs), bonferroni = p.adjust(pairs, "bonferroni")),
  late_score = late_score,
  one_sample = sapply(c(0, 1), function(rho) survdiff(Surv(stop, status) ~ offset(p), d, rho = rho)$chisq),
  turnbull = summary(turnbull, times = c(2, 6, 12, 20))$surv)
jsonlite::write_json(rapply(out, unname, how = "replace"), "curves.json", digits = 12, auto_unbox = TRUE)
