# Writes restricted_mean.json. Run from the top of the repository.
library(survival)
d <- read.csv("datasets/lung.csv")
d <- d[!is.na(d$inst), ]
X <- cbind(1, d$age, d$sex)
out <- list()
for (by in c("1", "sex")) for (link in c("identity", "log")) for (clustered in c(FALSE, TRUE)) {
  curve <- eval(substitute(survfit(f, d), list(f = as.formula(paste("Surv(time, status) ~", by)))))
  y <- c(pseudo(curve, times = 500, type = "rmst"))
  fit <- glm(y ~ X - 1, gaussian(link), mustart = rep(300, nrow(d)), epsilon = 1e-15, maxit = 99)
  slopes <- X * fit$family$mu.eta(fit$linear.predictors)
  scores <- rowsum(slopes * (y - fitted(fit)), if (clustered) d$inst else seq_along(y))
  out <- c(out, list(list(
    by = by, link = link, clustered = clustered, pseudo = y[1:12], params = unname(coef(fit)),
    cov = crossprod(scores %*% solve(crossprod(slopes))))))
}
jsonlite::write_json(out, "tests/reference/restricted_mean.json", digits = 12, auto_unbox = TRUE)
