# Writes multistate.json. Run from the top of the repository.
library(survival)
library(mstate)
out <- list()
values <- function(x) unname(c(x))

# Five states with returns, whose times are in quarters, so that transitions are tied.
states <- c("well", "ill", "severe", "dead", "hospice")
d <- read.csv("tests/data/returns.csv")
d$to <- factor(d$to, c("censored", states))
d$state <- factor(d$state, states)
new <- data.frame(x = c(-1, 1.5), z = c(0, 1))
times <- c(0.25, 2, 5.1, 9)

curves <- function(fit, at = times) {
  found <- summary(fit, times = at)
  list(probability = values(found$pstate), se = values(found$std.err))
}
product_limit <- function(data, ...) survfit(Surv(start, stop, to) ~ 1, data, id = id, istate = state, ...)
out$aalen_johansen <- list(
  plain = curves(product_limit(d)),
  groups = curves(survfit(Surv(start, stop, to) ~ z, d, id = id, istate = state)),
  weighted = curves(survfit(Surv(start, stop, to) ~ 1, d, id = id, istate = state, weights = w)),
  clustered = curves(survfit(Surv(start, stop, to) ~ 1, d, id = id, istate = state, cluster = centre)),
  late = curves(product_limit(d[d$late == 0, ])),
  from_ill = curves(product_limit(d, start.time = 2, p0 = c(0, 1, 0, 0, 0)), times[-1]))
fit <- product_limit(d, influence = TRUE)
widths <- diff(c(pmin(fit$time, 7.1), 7.1))
influence <- apply(fit$influence.pstate, 3, function(by_time) by_time %*% widths)
out$time_in_state <- list(mean = values(summary(fit, rmean = 7.1)$table[, "rmean"]), se = values(sqrt(colSums(influence^2))))
out$transitions <- unclass(survcheck(Surv(start, stop, to) ~ 1, d, id = id, istate = state)$transitions)

exact <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 50)
described <- function(fit) {
  plain <- if (is.null(fit$naive.var)) fit$var else fit$naive.var
  list(names = names(coef(fit)), params = values(coef(fit)), bse = values(sqrt(diag(plain))),
       robust = values(sqrt(diag(fit$var))), llf = fit$loglik[2],
       probability = values(summary(survfit(fit, new, p0 = c(1, 0, 0, 0, 0)), times = times)$pstate))
}
cox <- function(formula, ties = "breslow") {
  described(eval(bquote(coxph(.(formula), d, id = id, istate = state, ties = .(ties), control = exact))))
}
whole <- Surv(start, stop, to) ~ x + z
out$cox <- list(
  breslow = cox(whole),
  efron = cox(whole, "efron"),
  formulas = cox(list(Surv(start, stop, to) ~ x, 1:2 + 2:1 ~ z, 3:5 ~ -x)),
  shared = cox(list(Surv(start, stop, to) ~ x, 1:4 + 2:4 + 3:4 ~ z / common)),
  proportional = cox(list(whole, 1:4 + 2:4 ~ 1 / shared)),
  same_baseline = cox(list(whole, 1:4 + 2:4 ~ 1 / common)))

# The multi-state curves do not have the hazards of Efron's method, so take those of single fits.
grid <- sort(unique(d$stop))
rates <- array(0, c(5, 5, length(grid), 2))
for (from in 1:3) for (into in which(out$transitions[from, 1:5] > 0)) {
  own <- d[d$state == states[from], ]
  single <- coxph(Surv(start, stop, to == states[into]) ~ x + z, own, control = exact)
  rates[from, into, , ] <- diff(rbind(0, summary(survfit(single, new), times = grid, extend = TRUE)$cumhaz))
}
reached <- function(time, row) {
  steps <- lapply(which(grid <= time), function(k) rates[, , k, row] - diag(rowSums(rates[, , k, row])))
  as.matrix(Reduce(`%*%`, lapply(steps, Matrix::expm)))[1, ]
}
out$cox$efron$probability <- values(t(mapply(reached, times, rep(1:2, each = length(times)))))

# mstate, on the illness-death data.
d <- read.csv("datasets/illness_death.csv")
moves <- transMat(list(c(2, 3), 3, c()), c("entry", "ill", "dead"))
from <- 1 + duplicated(d$id)
long <- do.call(rbind, lapply(1:3, function(k) {
  ends <- which(moves == k, arr.ind = TRUE)
  own <- d[from == ends[1], ]
  cbind(own, trans = k, status = 1 * (own$to == colnames(moves)[ends[2]]))
}))
for (k in 1:3) long[[paste0("age", k)]] <- long$age * (long$trans == k)
last <- function(table, at) table[findInterval(at, table$time), ]
null <- coxph(Surv(start, stop, status) ~ strata(trans), long, ties = "breslow")
ahead <- probtrans(msfit(null, vartype = "greenwood", trans = moves), predt = 60.5, method = "greenwood")
out$mstate$from_ill <- values(as.matrix(last(ahead[[2]], c(80, 120))[, 3:4]))
out$mstate$length_of_stay <- values(ELOS(probtrans(msfit(null, trans = moves), predt = 0), 240)[1, ])
fit <- coxph(Surv(start, stop, status) ~ age1 + age2 + age3 + strata(trans), long, ties = "breslow", control = exact)
patient <- data.frame(60 * diag(3), trans = 1:3, strata = 1:3)
names(patient)[1:3] <- paste0("age", 1:3)
hazards <- msfit(fit, patient, trans = moves)
found <- last(probtrans(hazards, predt = 0)[[1]], c(60, 180))
out$mstate$cox <- list(probability = values(as.matrix(found[, 2:4])), se = values(as.matrix(found[, 5:7])),
                       hazards = sapply(1:3, function(k) last(hazards$Haz[hazards$Haz$trans == k, ], 180)$Haz))
reset <- coxph(Surv(stop - start, status) ~ age1 + age2 + age3 + strata(trans), long, control = exact)
out$mstate$reset <- list(params = values(coef(reset)), bse = values(sqrt(diag(reset$var))))

writeLines(jsonlite::toJSON(out, digits = 11, auto_unbox = TRUE), "tests/reference/multistate.json")
