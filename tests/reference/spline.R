# Writes spline.json. Run from the top of the repository.
suppressMessages(library(flexsurv))
d <- read.csv("datasets/lung.csv")
i <- seq_len(nrow(d))
d$dead <- d$status - 1
d$w <- 1 + i %% 3
d$entry <- ifelse(i %% 3 == 0, 0, floor(d$time * (i %% 7) / 8))
d$lo <- ifelse(d$dead == 0 | i %% 4 == 0, d$time, 90 * floor(d$time / 90))
d$hi <- ifelse(d$dead == 0, NA, ifelse(i %% 4 == 0, d$time, d$lo + 90))
d$lo[d$lo == 0] <- NA
d$old <- d$age - 60
control <- list(reltol = 1e-15, maxit = 5000)

# flexsurv rounds its covariance to a "nearest positive definite" one, which drops the eigenvalues
# below a millionth of the largest. So the errors come from its Hessian itself.
figures <- function(fit, names, new, times) {
  ask <- function(what, ...) summary(fit, newdata = new, type = what, ci = FALSE, tidy = TRUE, ...)$est
  errors <- setNames(sqrt(diag(solve(fit$opt$hessian, tol = 0))), rownames(fit$res))
  list(knots = unname(exp(fit$knots)), llf = fit$loglik, coef = unname(fit$res[names, "est"]),
       se = unname(errors[names]), printed_se = unname(fit$res[names, "se"]), times = times,
       survival = ask("survival", t = times), hazard = ask("hazard", t = times),
       quantiles = ask("quantile", quantiles = c(0.1, 0.5, 0.9)), rmst = ask("rmst", t = times),
       mean = tryCatch(ask("mean"), error = function(e) NULL))
}
lung <- function(formula, ours = formula, names = c("old", "sex"), weights = NULL, ...) {
  fit <- suppressWarnings(do.call(flexsurvspline, list(
    as.formula(formula), data = d, weights = if (!is.null(weights)) d[[weights]], control = control, ...)))
  c(list(formula = ours, metric = fit$scale, weights = weights),
    figures(fit, names, d[c(1, 7), ], c(20, 200, 700, 1500)))
}
usual <- "Surv(time, dead) ~ old + sex"
changing <- paste(usual, "+ gamma1(sex) + gamma2(sex) + gamma3(sex)")
tidy <- list(
  weibull = lung(usual, k = 0),
  hazard = lung(usual, k = 2),
  many = lung(usual, k = 5),
  odds = lung(usual, k = 2, scale = "odds"),
  normal = lung(usual, k = 3, scale = "normal"),
  weights = lung(usual, weights = "w", k = 2),
  entry = lung("Surv(entry, time, dead) ~ old + sex", k = 2),
  entry_odds = lung("Surv(entry, time, dead) ~ old + sex", k = 1, scale = "odds"),
  given_knots = lung(usual, knots = log(c(100, 400)), bknots = log(c(30, 700))),
  given_intervals = lung("Surv(lo, hi, type='interval2') ~ old + sex", k = 2),
  given_intervals_odds = lung("Surv(lo, hi, type='interval2') ~ old + sex", k = 1, scale = "odds"),
  tv = lung(changing, "Surv(time, dead) ~ old + tv(sex)", "old", k = 2),
  tv_odds = lung(changing, "Surv(time, dead) ~ old + tv(sex)", "old", k = 2, scale = "odds"),
  tv_straight = lung(paste(usual, "+ gamma1(old)"), "Surv(time, dead) ~ tv(old, df=1) + sex", "sex", k = 2),
  strata = lung(changing, "Surv(time, dead) ~ old + strata(sex)", "old", k = 2)
)

# Small samples: tied, heavily censored, with late entry, with a bathtub hazard or a huge unit.
ugly <- lapply(1:18, function(seed) {
  set.seed(seed)
  n <- c(20, 35, 60)[1 + seed %% 3]
  x <- round(if (seed %% 2) rexp(n) else rnorm(n), 2)
  time <- if (seed %% 4) rweibull(n, runif(1, 0.5, 3)) else pmin(rweibull(n, 0.4, 9), rweibull(n, 5))
  time <- time * exp(-x / 3)
  limit <- runif(n, 0, c(1.5, 8)[1 + (seed %% 5 > 0)])
  dead <- 1 * (time <= limit)
  time <- pmin(time, limit)
  time <- if (seed > 9) ceiling(12 * time) else signif(time * 10^(seed - 3), 4)
  entry <- if (seed %% 6 == 1) signif(time * runif(n) * rbinom(n, 1, 0.5), 3) else 0 * time
  data <- data.frame(entry, time, dead, x)
  fit <- tryCatch(suppressWarnings(flexsurvspline(
    Surv(entry, time, dead) ~ x, data, k = 1 + seed %% 2, scale = c("hazard", "odds")[1 + (seed %% 7 < 2)],
    control = control)), error = function(e) NULL)
  if (is.null(fit)) return(list(data = data))
  c(list(data = data, metric = fit$scale),
    figures(fit, "x", data[1, ], unname(quantile(time, c(0.3, 0.8))))[c("knots", "llf", "coef", "se", "times", "survival")])
})

# Smooths, with mgcv: in the mean and the log scale of complete data, and in a Cox model.
gaulss <- mgcv::gam(list(log(time) ~ s(old, k = 5), ~ s(age, k = 5)), family = mgcv::gaulss(b = 0), data = d)
k <- read.csv("datasets/veteran.csv")
cox <- mgcv::gam(time ~ s(karno, k = 5), family = mgcv::cox.ph, data = k, weights = status)
smooths <- list(scale = unname(predict(gaulss)[1:6, ]), hazard = unname(diff(predict(cox)[1:7])))

jsonlite::write_json(list(flexsurv = as.character(packageVersion("flexsurv")), tidy = tidy, ugly = ugly, smooths = smooths),
                     "tests/reference/spline.json", digits = 11, auto_unbox = TRUE, null = "null", dataframe = "columns")
