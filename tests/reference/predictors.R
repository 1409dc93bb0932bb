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

epil <- read.csv("datasets/epil.csv")
epil$level <- factor(findInterval(epil$y, c(3, 8)))
epil$subject <- factor(epil$subject)
tight <- ordinal::clmm.control(gradTol = 1e-9)  # its default is 0.01 short
for (nodes in c(0, 1, 10)) {
  fit <- if (nodes) ordinal::clmm(level ~ lbase + (1 | subject), data = epil, nAGQ = nodes, control = tight)
         else ordinal::clm(level ~ lbase, data = epil)
  out[[paste0("ordinal", nodes)]] <- list(llf = as.numeric(logLik(fit)),
    estimates = coef(fit)[c(3, 1, 2)], se = sqrt(diag(vcov(fit)))[c(3, 1, 2)])
}
jsonlite::write_json(out, "tests/reference/predictors.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
