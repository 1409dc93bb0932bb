# Writes recurrent.json. Run from the top of the repository.
library(survival)
d <- read.csv("tests/data/bladder1.csv")
d$w <- 1 + d$id %% 3 / 2
times <- c(1, 6, 12, 24, 48)

# Ghosh and Lin's steps and each subject's influence on them, from survival's two curves.
steps <- function(d, dies, grid) {
  events <- survfit(Surv(start, stop, status == 1) ~ 1, d, id = id, weights = w, influence = TRUE)
  alive <- survfit(Surv(start, stop, status > 1 & dies) ~ 1, d, id = id, weights = w,
                   influence = TRUE, robust = TRUE)
  now <- findInterval(grid, events$time) + 1
  rate <- diff(c(0, c(0, events$cumhaz)[now]))
  by_rate <- apply(cbind(0, cbind(0, events$influence.chaz)[, now]), 1, diff)
  earlier <- findInterval(grid, alive$time, left.open = TRUE) + 1
  before <- c(1, alive$surv)[earlier]
  moves <- t(by_rate * before + t(cbind(0, alive$influence.surv)[, earlier]) * rate)
  list(step = before * rate, influence = moves,
       at_risk = sapply(grid, function(t) sum(d$w[d$start < t & d$stop >= t])))
}

out <- list(times = times)
for (dies in c(FALSE, TRUE)) for (weighted in c(FALSE, TRUE)) {
  e <- if (weighted) d else transform(d, w = 1)
  grid <- sort(unique(e$stop))
  arms <- lapply(split(e, e$treatment), steps, dies, grid)
  upto <- outer(grid, times, "<=")
  Y <- sapply(arms, `[[`, "at_risk")
  # The scores of the last two arms, and each subject's influence on them.
  weight <- function(j) Y[, 2:3] * t(t(-matrix(Y[, j] / rowSums(Y), nrow(Y), 2)) + (2:3 == j))
  U <- Reduce(`+`, lapply(1:3, function(j) arms[[j]]$step %*% weight(j)))
  V <- Reduce(`+`, lapply(1:3, function(j) crossprod(arms[[j]]$influence %*% weight(j))))
  out$cases <- c(out$cases, list(list(
    dies = dies, weighted = weighted, statistic = c(U %*% solve(V, t(U))),
    mean = c(sapply(arms, function(a) a$step %*% upto)),
    se = c(sapply(arms, function(a) sqrt(colSums((a$influence %*% upto)^2)))))))
}

# With id= and no weights, survival 3.8.12 merges rows across events; cluster= does not.
plain <- summary(survfit(Surv(start, stop, status == 1) ~ treatment, d, cluster = id), times)
out$survfit <- list(mean = plain$cumhaz, se = plain$std.chaz, at_risk = plain$n.risk)

# mets takes no account of ties, so each subject's clock runs at its own pace.
e <- transform(d, start = start * (1 + sqrt(id) / 1000), stop = stop * (1 + sqrt(id) / 1000))
e$status <- pmin(e$status, 2)
library(mets)
fit <- recurrentMarginal(Event(start, stop, status) ~ cluster(id), e, cause = 1, death.code = 2)
at <- findInterval(times[-1], fit$times)
out$mets <- list(mean = fit$mu[at], se = fit$se.mu[at])
jsonlite::write_json(out, "tests/reference/recurrent.json", digits = 12, auto_unbox = TRUE)
