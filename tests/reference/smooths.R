# python tests/smooth_designs.py FOLDER; Rscript tests/reference/smooths.R FOLDER > smooths.json
suppressMessages({library(mgcv); library(survival); library(jsonlite)})
folder <- commandArgs(TRUE)[1]
read <- function(seed) read.csv(file.path(folder, paste0(seed, ".csv")), stringsAsFactors = TRUE)

by_mgcv <- lapply(read_json(file.path(folder, "cases.json")), function(case) {
  d <- read(case$seed)
  d$w0 <- if (case$family == "cox") d$status else 1
  family <- if (case$family == "cox") cox.ph() else case$family
  fit <- try(gam(as.formula(paste("y ~", case$terms)), family, d, weights = w0, method = "REML"))
  if (inherits(fit, "try-error")) return(list(failed = TRUE))
  terms <- predict(fit, d[1:6, ], type = "terms", se.fit = TRUE)
  first <- grep("^s\\(", colnames(terms$fit))[1]
  link <- predict(fit, d[1:6, ])
  list(edf = I(unname(summary(fit)$edf)),
       link = unname(link[-1] - link[1]), curve = unname(terms$fit[, first]),
       se = unname(terms$se.fit[, first]))
})

penalised <- function(fit, name) {
  list(coefficient = unname(coef(fit)[name]), se = unname(sqrt(diag(fit$var))[names(coef(fit)) == name]),
       loglik = fit$loglik[2], df = I(fit$df), link = unname(diff(predict(fit, type = "lp")[1:5])))
}
by_survival <- list(
  theta = penalised(coxph(Surv(time, status) ~ trt + pspline(karno, theta = 0.7), veteran), "trt"),
  df = penalised(coxph(Surv(time, status) ~ trt + pspline(age, df = 3, eps = 1e-6, nterm = 6, degree = 2), veteran), "trt"),
  weibull = penalised(survreg(Surv(time, status) ~ trt + pspline(karno, theta = 0.7), veteran), "trt"),
  ridge = penalised(coxph(Surv(time, status) ~ trt + ridge(age, karno, diagtime, theta = 20), veteran), "trt"),
  unscaled = penalised(coxph(Surv(time, status) ~ trt + ridge(age, karno, theta = 5000, scale = FALSE), veteran), "trt"),
  ridge_df = penalised(coxph(Surv(time, status) ~ trt + ridge(age, karno, diagtime, df = 2, eps = 1e-6), veteran), "trt")
)
versions <- list(mgcv = format(packageVersion("mgcv")), survival = format(packageVersion("survival")))
cat(toJSON(list(versions = versions, mgcv = by_mgcv, survival = by_survival), digits = I(9), auto_unbox = TRUE), "\n")
