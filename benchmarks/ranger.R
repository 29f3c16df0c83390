# Times a ranger forest per numeric column of a CSV file, at R outForest's settings.
# Prints the seconds to fit, and to predict the same rows.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
threads <- as.integer(arguments[2])
invisible(loadNamespace("ranger"))
seconds <- c(0, 0)
for (column in names(data)[sapply(data, is.numeric)]) {
  seconds[1] <- seconds[1] + system.time(
    forest <- ranger::ranger(
      dependent.variable.name = column, data = data, num.trees = 500, min.node.size = 40,
      num.threads = threads, verbose = FALSE
    )
  )[["elapsed"]]
  seconds[2] <- seconds[2] + system.time(
    predict(forest, data, num.threads = threads, verbose = FALSE)
  )[["elapsed"]]
}
cat(seconds)
