# Writes nonlinear.json: nls, nlme and nlmer on R's own data. Run from the repository's root.
suppressMessages({library(nlme); library(lme4); library(jsonlite)})
read <- function(name) read.csv(sprintf("datasets/%s.csv", name))
orange <- read("orange"); theoph <- read("theoph"); loblolly <- read("loblolly")
logistic <- circumference ~ SSlogis(age, Asym, xmid, scal)
oral <- conc ~ SSfol(Dose, Time, lKe, lKa, lCl)
asymptotic <- height ~ SSasymp(age, Asym, R0, lrc)

# Each least-squares fit keeps its data, so that the other sets need not be bundled.
least_squares <- function(formula, data) {
  fit <- do.call(nls, list(formula, data))
  fit <- suppressWarnings(do.call(nls, list(formula, data, start = coef(fit), weights = data$w,
                                    control = nls.control(500, 1e-9, warnOnly = TRUE))))
  table <- coef(summary(fit))
  list(formula = paste(deparse(formula, 500), collapse = ""), names = rownames(table),
       data = as.list(data[intersect(names(data), c(all.vars(formula), "w"))]),
       coef = table[, 1], se = table[, 2], sigma = sigma(fit), loglik = c(logLik(fit)),
       aic = AIC(fit))
}
set.seed(1)
made <- function(x, mean, sd) data.frame(x = x, y = round(mean + rnorm(length(x), 0, sd), 3))
x <- rep(1:12, 2)
weighted <- transform(loblolly, w = 1 / age)
nls_fits <- list(
  SSlogis = least_squares(logistic, orange),
  SSfol = least_squares(oral, theoph),
  SSasymp = least_squares(asymptotic, loblolly),
  SSgompertz = least_squares(circumference ~ SSgompertz(age, Asym, b2, b3), orange),
  SSasympOff = least_squares(height ~ SSasympOff(age, Asym, lrc, c0), loblolly),
  SSasympOrig = least_squares(y ~ SSasympOrig(x, Asym, lrc), made(x, 8 * (1 - exp(-x / 4)), 0.2)),
  SSmicmen = least_squares(y ~ SSmicmen(x, Vm, K), made(x, 200 * x / (3 + x), 5)),
  SSfpl = least_squares(y ~ SSfpl(x, A, B, xmid, scal), made(x, 9 - 7 * plogis(x - 6), 0.2)),
  SSweibull = least_squares(y ~ SSweibull(x, Asym, Drop, lrc, pwr),
                            made(x, 10 - 8 * exp(-(x / 6)^2.5), 0.2)),
  SSbiexp = least_squares(y ~ SSbiexp(x, A1, lrc1, A2, lrc2),
                          made(x, 20 * exp(-0.9 * x) + 5 * exp(-0.1 * x), 0.05)),
  weighted = least_squares(asymptotic, weighted)
)
limits <- suppressMessages(confint(nls(logistic, orange)))

tight <- nlmeControl(maxIter = 300, pnlsMaxIter = 50, msMaxIter = 500, tolerance = 1e-7,
                     pnlsTol = 1e-4, returnObject = TRUE)
by_nlme <- function(fit) {
  list(coef = fixef(fit), se = sqrt(diag(vcov(fit))), sigma = fit$sigma, loglik = c(logLik(fit)),
       covariance = fit$sigma^2 * as.matrix(fit$modelStruct$reStruct[[1]]),
       fitted = fitted(fit), population = fitted(fit, level = 0))
}
growth <- c(Asym = 192, xmid = 728, scal = 350)
kinetics <- c(lKe = -2.45, lKa = 0.45, lCl = -3.2)
nlme_fits <- suppressWarnings(list(
  orange = by_nlme(nlme(logistic, orange, Asym + xmid + scal ~ 1, Asym ~ 1 | Tree,
                        start = growth, control = tight)),
  loblolly = by_nlme(nlme(asymptotic, loblolly, Asym + R0 + lrc ~ 1, Asym ~ 1 | Seed,
                          start = c(103, -8.5, -3.3), control = tight)),
  theoph = by_nlme(nlme(oral, theoph, lKe + lKa + lCl ~ 1, list(Subject = pdDiag(lKa + lCl ~ 1)),
                        start = kinetics, control = tight)),
  theoph_weight = by_nlme(nlme(oral, theoph, list(lKe ~ 1, lKa ~ 1, lCl ~ Wt),
                               lKa + lCl ~ 1 | Subject, start = c(kinetics, 0), control = tight))
))

by_nlmer <- function(formula, data, start) {
  control <- nlmerControl(optimizer = "bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9))
  fit <- do.call(nlmer, list(formula, data, start = start, control = control))
  list(coef = fixef(fit), sigma = sigma(fit), loglik = c(logLik(fit)),
       variances = as.data.frame(VarCorr(fit))$vcov)
}
nlmer_fits <- suppressWarnings(list(
  orange = by_nlmer(circumference ~ SSlogis(age, Asym, xmid, scal) ~ Asym | Tree, orange, growth),
  loblolly = by_nlmer(height ~ SSasymp(age, Asym, R0, lrc) ~ Asym | Seed, loblolly,
                      c(Asym = 103, R0 = -8.5, lrc = -3.3)),
  theoph = by_nlmer(conc ~ SSfol(Dose, Time, lKe, lKa, lCl) ~ (0 + lKa | Subject) +
                      (0 + lCl | Subject), theoph, kinetics)
))
versions <- sapply(c("stats", "nlme", "lme4"), function(x) format(packageVersion(x)))
write_json(list(versions = as.list(versions), nls = nls_fits, limits = limits, nlme = nlme_fits,
                nlmer = nlmer_fits), "tests/reference/nonlinear.json", digits = 10, auto_unbox = TRUE)
