# Makes emmeans.json, from this folder:  Rscript emmeans.R
library(emmeans)
library(jsonlite)
emm_options(cov.keep = character(0))
penguins <- read.csv("../../models/data/penguins.csv", na.strings = c("NA", ""))

complete <- function(formula) na.omit(penguins[all.vars(as.formula(formula))])
ask <- function(formula, r_formula, question, arguments, answer) {
  table <- confint(answer(lm(as.formula(r_formula), complete(r_formula))), adjust = "none")
  ends <- ncol(table) - 1:0
  keys <- lapply(table[seq_len(ncol(table) - 5)], as.character)
  list(formula = formula, question = question, arguments = arguments,
       call = paste(deparse(body(answer), width.cutoff = 500), collapse = " "),
       keys = I(do.call(paste, c(rev(keys), sep = "|"))), mean = I(table[[ncol(table) - 4]]),
       lower = I(table[[ends[1]]]), upper = I(table[[ends[2]]]))
}
same <- function(formula, ...) ask(formula, formula, ...)
pairs_of <- function(grid) contrast(grid, "revpairwise")

crossed <- "body_mass_g ~ species * sex + flipper_length_mm + island"
curved <- "log(body_mass_g) ~ species * poly(flipper_length_mm, 2) + sex * log(bill_length_mm)"
cases <- list(
  same(crossed, "means", list(terms = "species"), function(m) emmeans(m, ~species)),
  same(crossed, "means", list(terms = c("sex", "species")), function(m) emmeans(m, ~ species * sex)),
  same(crossed, "means", list(terms = "island", at = list(flipper_length_mm = 190, species = c("Adelie", "Gentoo"))),
       function(m) emmeans(m, ~island, at = list(flipper_length_mm = 190, species = c("Adelie", "Gentoo")))),
  same(crossed, "differences", list(term = "species"), function(m) pairs_of(emmeans(m, ~species))),
  same(crossed, "differences", list(term = "species", by = "sex"), function(m) pairs_of(emmeans(m, ~ species | sex))),
  same(curved, "means", list(terms = "sex"), function(m) emmeans(m, ~sex)),
  same(curved, "means", list(terms = "flipper_length_mm", at = list(flipper_length_mm = c(190, 205))),
       function(m) emmeans(m, ~flipper_length_mm, at = list(flipper_length_mm = c(190, 205)))),
  same(curved, "differences", list(term = "species"), function(m) pairs_of(emmeans(m, ~species))),
  same(curved, "slopes", list(x = "flipper_length_mm", by = "species"),
       function(m) emtrends(m, ~species, var = "flipper_length_mm", delta.var = 1e-6)),
  same(curved, "slopes", list(x = "bill_length_mm", by = "sex", at = list(bill_length_mm = 40)),
       function(m) emtrends(m, ~sex, var = "bill_length_mm", at = list(bill_length_mm = 40), delta.var = 1e-6)),
  same(curved, "differences", list(term = "species", slope = "flipper_length_mm"),
       function(m) pairs_of(emtrends(m, ~species, var = "flipper_length_mm", delta.var = 1e-6))),
  ask("body_mass_g ~ C(year) * sex + bill_depth_mm:sex", "body_mass_g ~ factor(year) * sex + bill_depth_mm:sex",
      "means", list(terms = "year"), function(m) emmeans(m, ~year))
)
about <- paste("Rscript emmeans.R, with emmeans", packageVersion("emmeans"), "on", R.version.string)
write_json(list(made_by = about, cases = cases), "emmeans.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
