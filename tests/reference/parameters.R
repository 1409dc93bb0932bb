# Covariances, tests and profile limits of scales and dispersions. Run it from tests/reference.
library(survival)
library(MASS)
library(lme4)
library(glmmTMB)
load <- function(name) read.csv(paste0("../../datasets/", name, ".csv"))
limits <- function(fall, centre, reach) sapply(c(-1, 1), function(side)
  uniroot(function(x) fall(x) - qchisq(0.95, 1), sort(centre + c(0, side * reach)), tol = 1e-9)$root)
lr <- function(large, small) 2 * c(logLik(large) - logLik(small))

lung <- load("lung")
times <- Surv(time, status) ~ age + sex
weibull <- survreg(times, lung)
exponential <- survreg(times, lung, dist = "exponential")
# The score and the observed information of the Weibull, at the exponential fit.
z <- log(lung$time) - exponential$linear.predictors
died <- lung$status == max(lung$status)
X <- model.matrix(weibull)
score <- c(0, 0, 0, sum(z * exp(z) - died * (1 + z)))
cross <- colSums(X * (exp(z) * (1 + z) - died))
information <- rbind(cbind(crossprod(X * exp(z), X), cross), c(cross, sum(z * exp(z) * (1 + z) - died * z)))

epil <- load("epil")
counts <- glm.nb(y ~ trt + lbase, epil, control = glm.control(1e-12, 100))
held <- function(theta) glm(y ~ trt + lbase, negative.binomial(theta), epil, control = glm.control(1e-12, 100))

# glmmTMB models the log of a normal's SD, and of theta: `factor` takes those to our log dispersion.
# Unless `joint`, the errors take the coefficients of the mean as known, as they are orthogonal.
dispersed <- function(factor, formula, data, ..., joint = FALSE) {
  fit <- function(dispersion, ...) suppressWarnings(glmmTMB(formula, data, dispformula = dispersion, ...))
  full <- fit(~ a + b, ...)
  at <- function(x) fit(~ a + b, ..., start = list(betadisp = c(0, x / factor, 0)), map = list(betadisp = factor(c(1, NA, 2))))
  estimate <- factor * fixef(full)$disp
  se <- abs(factor) * summary(full)$coefficients$disp[, 2]
  covariance <- vcov(full, full = TRUE)
  rest <- !rownames(covariance) %in% names(fixef(full)$cond)
  if (!joint)
    se <- abs(factor) * sqrt(diag(solve(solve(covariance)[rest, rest])))[1:3]
  list(estimate = estimate, se = se, lr = c(lr(full, fit(~ b, ...)), lr(full, fit(~ a, ...))),
       both = lr(full, fit(~ 1, ...)), limits = limits(function(x) lr(full, at(x)), estimate[2], 3 * se[2]))
}
orthodont <- transform(load("orthodont"), a = 1 * (Sex == "Male"), b = age - 11)
epil <- transform(epil, a = 1 * (trt == "placebo"), b = lbase)

sleep <- lmer(Reaction ~ Days + (Days | Subject), load("sleepstudy"), REML = FALSE)

jsonlite::write_json(digits = 10, auto_unbox = TRUE, path = "parameters.json", list(
  weibull = list(
    vcov = vcov(weibull), lr = lr(weibull, exponential), score = c(score %*% solve(information, score)),
    joint = lr(weibull, survreg(Surv(time, status) ~ age, lung, dist = "exponential")),
    limits = limits(function(x) lr(weibull, survreg(times, lung, scale = x)), weibull$scale, 0.2)),
  strata = vcov(survreg(update(times, ~ . + strata(sex)), lung)),
  cluster = vcov(survreg(update(times, ~ . + cluster(inst)), lung)),
  theta = list(estimate = counts$theta, limits = limits(function(x) lr(counts, held(x)), counts$theta, 1.2)),
  normal = dispersed(2, distance ~ age + Sex, orthodont, joint = TRUE),
  normal_reml = dispersed(2, distance ~ age + Sex, orthodont, REML = TRUE),
  mixed = dispersed(2, distance ~ age + Sex + (1 | Subject), orthodont),
  mixed_reml = dispersed(2, distance ~ age + Sex + (1 | Subject), orthodont, REML = TRUE),
  counts = dispersed(-1, y ~ trt + lbase, epil, family = nbinom2, joint = TRUE),
  sleep = unname(confint(profile(sleep, which = 1:4, delta = 0.1)))
))
