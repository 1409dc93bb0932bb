# Effects that change with time, and curves along paths, from survival and cmprsk.
# Run from this folder: Rscript varying.R. It writes varying.json.
library(survival)
library(cmprsk)

d <- read.csv("../data/follow_up.csv", stringsAsFactors = TRUE)
d$shift <- (d$id %% 7 - 3) / 10
functions <- list(
  log = function(x, t, ...) x * log(t),
  two = function(x, t, ...) cbind(x * sqrt(t), (x + t / 20)^2),
  step = function(x, t, ...) 1 * (t > 4 + 2 * x),
  level = function(x, t, ...) cbind(x == "b", x == "c") * log(t),
  rank = function(x, t, riskset, ...) ave(x, riskset, FUN = function(y) rank(y) / length(y))
)

fit <- function(formula, tt, ties = "efron", weights = NULL) {
  d$case <- if (is.null(weights)) 1 else as.numeric(d[[weights]])
  found <- coxph(as.formula(formula), d, ties = ties, weights = case, tt = unname(functions[tt]),
                 eps = 1e-13, toler.chol = 1e-14)
  list(formula = formula, tt = I(tt), ties = ties, weights = weights, params = unname(coef(found)),
       bse = unname(sqrt(diag(vcov(found)))), llf = found$loglik[2], wald = found$wald.test,
       lr = 2 * diff(found$loglik), score = if (is.null(found$rscore)) found$score else found$rscore)
}
fits <- list(
  fit("Surv(stop, status) ~ arm + x + tt(x)", "log"),
  fit("Surv(stop, status) ~ tt(x) + x + strata(site)", "two", "breslow"),
  fit("Surv(start, stop, status) ~ x + tt(x) + arm + tt(arm)", c("log", "level")),
  fit("Surv(start, stop, status) ~ arm + tt(x) + strata(site)", "step", weights = "copies"),
  fit("Surv(stop, status) ~ x + arm + tt(x) + cluster(family)", "log", weights = "w"),
  fit("Surv(stop, status) ~ arm + tt(x)", "rank")
)

# The same model on rows that are split at every event has residuals and curves.
cuts <- sort(unique(d$stop[d$status == 1]))
long <- survSplit(Surv(start, stop, status) ~ ., d, cut = cuts)
long$z <- long$x * log(long$stop)
split <- coxph(Surv(start, stop, status) ~ arm + x + z + offset(shift) + strata(site), long, eps = 1e-13,
               toler.chol = 1e-14)
path <- data.frame(start = c(0, head(cuts, -1)), stop = cuts, status = 0, arm = "b", x = 0.7,
                   shift = 0.1, site = 2, who = 1)
path$z <- path$x * log(path$stop)
curve <- function(found, times) {
  at <- summary(found, times = times)
  list(times = times, survival = at$surv, se = at$std.err, lower = at$lower, upper = at$upper)
}
summed <- function(kind) c(t(as.matrix(residuals(split, kind, collapse = long$id))))
changing <- list(martingale = summed("martingale"), score = summed("score"), dfbeta = summed("dfbeta"),
                 schoenfeld = colSums(residuals(split, "schoenfeld")^2),
                 curve = curve(survfit(split, path, id = who), c(1, 4, 10, 25)))

periods <- survSplit(Surv(stop, status) ~ arm + x, d, cut = c(3, 10), episode = "period")
for (level in c("b", "c")) for (k in 1:3) {
  periods[[paste0(level, k)]] <- (periods$arm == level) * (periods$period == k)
}
by_period <- coxph(Surv(tstart, stop, status) ~ b1 + b2 + b3 + c1 + c2 + c3 + x, periods, eps = 1e-13,
                   toler.chol = 1e-14)

# Paths that change stratum, and that begin late.
routes <- data.frame(who = c(1, 1, 1, 2, 2), start = c(0, 3, 8.5, 2, 6), stop = c(3, 8.5, 30, 6, 20),
                     status = 0, x = c(-1, 0.5, 2, 0, 1), arm = c("a", "c", "c", "b", "a"),
                     site = c(1, 1, 3, 2, 2))
along <- function(ties, weights) {
  d$case <- if (is.null(weights)) 1 else as.numeric(d[[weights]])
  found <- coxph(Surv(start, stop, status) ~ x + arm + strata(site), d, ties = ties, weights = case,
                 model = TRUE, eps = 1e-13, toler.chol = 1e-14)
  each <- lapply(1:2, function(k) curve(survfit(found, routes[routes$who == k, ], id = who), c(3, 7, 9, 18)))
  list(ties = ties, weights = weights, curves = each)
}

# Without ties between censorings and events, cmprsk's weights are the same as ours.
d$time <- d$stop + d$id / 1000
gray <- crr(d$time, d$cause, cbind(d$x, d$arm == "b"), cov2 = cbind(d$x), tf = function(t) cbind(log(t)),
            gtol = 1e-12)
risks <- predict(gray, c(0.7, 1), 0.7)

jsonlite::write_json(list(
  fits = fits, changing = changing, routes = routes,
  periods = list(params = unname(coef(by_period)), bse = unname(sqrt(diag(vcov(by_period))))),
  paths = list(along("efron", NULL), along("breslow", "copies")),
  gray = list(params = unname(gray$coef), bse = sqrt(diag(gray$var)), llf = gray$loglik,
              times = risks[c(5, 30, 60), 1], incidence = risks[c(5, 30, 60), 2])
), "varying.json", digits = I(11), auto_unbox = TRUE, null = "null")
