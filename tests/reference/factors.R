# python tests/factor_designs.py FOLDER; Rscript tests/reference/factors.R FOLDER > factors.json
suppressMessages({library(glmmTMB); library(jsonlite)})
folder <- commandArgs(TRUE)[1]
read <- function(name) read.csv(file.path(folder, paste0(name, ".csv")), stringsAsFactors = TRUE)
cases <- read_json(file.path(folder, "cases.json"))

found <- Map(function(name, case) {
  family <- if (case$family == "negativebinomial") "nbinom2" else case$family
  fit <- glmmTMB(as.formula(case$formula), read(name), family, dispformula = as.formula(case$spread))
  blocks <- fit$obj$env$report(fit$fit$parfull)$fact_load
  loadings <- blocks[[which(lengths(blocks) > 0)]]
  # Theta holds the diagonal of the loadings first, and then what lies below it.
  errors <- tail(sqrt(diag(fit$sdr$cov.fixed))[names(fit$fit$par) == "theta"], sum(loadings != 0))
  list(loglik = c(logLik(fit)), coef = unname(fixef(fit)$cond),
       se = unname(sqrt(diag(vcov(fit)$cond))), loadings = c(loadings), errors = unname(errors),
       effects = unname(unlist(ranef(fit)$cond$person[1, ])))
}, names(cases), cases)

wide <- matrix(read("uniquenesses")$y, ncol = 6, byrow = TRUE)
classical <- factanal(wide, 1, control = list(opt = list(factr = 10)))
found$factanal <- list(loadings = c(classical$loadings), uniquenesses = unname(classical$uniquenesses))
found$versions <- list(R = R.version.string, glmmTMB = format(packageVersion("glmmTMB")))
cat(toJSON(found, digits = 9, auto_unbox = TRUE, pretty = TRUE), "\n")
