# Writes predictors.json. Run from the top of the repository.
library(glmmTMB)
sleep <- read.csv("datasets/sleepstudy.csv")
ticks <- read.csv("datasets/grouseticks.csv")
ticks$height <- (ticks$HEIGHT - 460) / 40

fits <- list(
  # From its own start it stops at a variance of 0, with a log-likelihood lower by 8.5.
  gaussian = glmmTMB(Reaction ~ Days + (1 | Subject), sleep,
                     start = list(beta = c(250, 10), betadisp = c(3, 0), theta = 3.5, thetadisp = -1),
                     dispformula = ~ Days + (1 | Subject)),
  gamma = glmmTMB(Reaction ~ Days + (1 | Subject), sleep, Gamma("log"),
                  dispformula = ~ Days + (1 | Subject)),
  nbinom2 = glmmTMB(TICKS ~ height + (1 | LOCATION), ticks, nbinom2,
                    dispformula = ~ height + (1 | BROOD)),
  hurdle = glmmTMB(TICKS ~ height + (1 | BROOD), ticks, truncated_poisson,
                   ziformula = ~ height + (1 | LOCATION))
)
out <- lapply(fits, function(fit) {
  second <- if (length(fixef(fit)$zi)) "zi" else "disp"
  list(llf = as.numeric(logLik(fit)), mean = fixef(fit)$cond, second = fixef(fit)[[second]],
       se = sqrt(diag(vcov(fit, full = TRUE)))[1:4],
       variances = c(VarCorr(fit)$cond[[1]], VarCorr(fit)[[second]][[1]]))
})
jsonlite::write_json(out, "tests/reference/predictors.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
