# Writes dispersion.json. From the repository's top level: Rscript tests/reference/dispersion.R
suppressMessages({library(nlme); library(glmmTMB); library(jsonlite)})
load <- function(name) read.csv(file.path("datasets", paste0(name, ".csv")))
shown <- c(1, 2, 70, 100)

least_squares <- function(data, formula, dispersion, weights, method) {
  m <- gls(as.formula(formula), load(data), weights = weights, method = method,
           control = glsControl(tolerance = 1e-12, msTol = 1e-14, opt = "optim"))
  # Under ML, gls multiplies the covariance by n / (n - p).
  shrink <- if (method == "ML") 1 - m$dims$p / m$dims$N else 1
  list(data = data, formula = formula, dispersion = dispersion, method = method,
       params = unname(coef(m)), bse = unname(sqrt(diag(vcov(m)) * shrink)), llf = c(logLik(m)),
       aic = AIC(m), variances = unname(attr(m$residuals, "std")[shown]^2))
}
gls_fits <- unlist(recursive = FALSE, lapply(c("REML", "ML"), function(method) list(
  least_squares("orthodont", "distance ~ age + Sex", "~ Sex", varIdent(form = ~ 1 | Sex), method),
  least_squares("sleepstudy", "Reaction ~ Days", "~ Days", varExp(form = ~ Days), method),
  least_squares("birthwt", "bwt ~ smoke + lwt", "~ factor(race) + age",
                varComb(varIdent(form = ~ 1 | race), varExp(form = ~ age)), method))))

# glmmTMB models the log of a Gaussian's SD, a gamma's shape and a negative binomial's theta:
# `factor` takes each to the log dispersion.
tmb <- function(data, formula, dispersion, family, r_family, factor) {
  fit <- function(f, g) glmmTMB(as.formula(f), load(data), r_family, dispformula = as.formula(g),
                                control = glmmTMBControl(optCtrl = list(rel.tol = 1e-12)))
  m <- suppressWarnings(fit(formula, dispersion))
  s <- summary(m)$coefficients
  last <- tail(labels(terms(as.formula(formula))), 1)
  fall <- function(less) 2 * c(logLik(m) - logLik(less))
  list(data = data, formula = formula, dispersion = dispersion, family = family,
       link = r_family$link, params = unname(s$cond[, 1]), bse = unname(s$cond[, 2]),
       gamma = factor * unname(s$disp[, 1]), gamma_se = abs(factor) * unname(s$disp[, 2]),
       llf = c(logLik(m)), aic = AIC(m),
       lr_last = fall(suppressWarnings(fit(paste(formula, "-", last), dispersion))),
       lr_dispersion = fall(suppressWarnings(fit(formula, "~ 1"))))
}
tmb_fits <- list(
  tmb("orthodont", "distance ~ age + Sex", "~ Sex", "gaussian", gaussian(), 2),
  tmb("sleepstudy", "Reaction ~ Days", "~ Days", "gamma", Gamma("log"), -1),
  tmb("epil", "y ~ lbase + trt", "~ trt + lbase", "negativebinomial", nbinom2(), -1))

write_json(list(gls = gls_fits, glmmTMB = tmb_fits), "tests/reference/dispersion.json",
           digits = I(10), auto_unbox = TRUE)
