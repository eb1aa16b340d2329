"""The C code that every export shares."""

from string import Template

SOURCE = Template("""\
/* A radial basis function network, written by fastrbf. C99; link with -lm.
 *
 * void ${prefix}_predict(const double *x, double *y);   fills y[$k]
 * void ${prefix}_gradient(const double *x, double *y);  fills y[$k * $d], one output after another
 *
 * x[$d] is one row, in the units of the training data, with NAN for a missing value.
 * Both functions are safe on any thread.
@names */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Writes some entries of z, and the derivative of each along its input. x is 0 where `missing` is 1. */
typedef void ${prefix}_operations(const double *x, const double *missing, double *z, double *slope);

struct ${prefix}_network {
    size_t units, offset, outputs; /* it adds to the scores from `offset` on */
    double (*sigma)(double distance, double *slope);
    ${prefix}_operations *warp;       /* from an encoded row to u, or NULL */
    const double *origin, *transform; /* z = transform (u - origin), or u without a transform */
    const double *slope;              /* the trend in u, for each feature and output */
    const double *centers, *widths;   /* for each unit and feature, in z */
    const double *coef, *intercept;   /* for each unit and output, and for each output */
};

$data
static const struct ${prefix}_network ${prefix}_networks[] = {
$networks
};

/* Under -ffast-math the compiler assumes that no number is NaN or infinite, so those are handled only as bits. */
static const $bits ${prefix}_infinity = $infinity, ${prefix}_nan = $nan;

static $bits ${prefix}_magnitude(const double *x)
{
    $bits bits;
    volatile $bits magnitude;
    memcpy(&bits, x, sizeof bits);
    magnitude = bits << 1 >> 1;
    return magnitude;
}

static int ${prefix}_is_missing(const double *x) { return ${prefix}_magnitude(x) > ${prefix}_infinity; }

static int ${prefix}_is_finite(const double *x) { return ${prefix}_magnitude(x) < ${prefix}_infinity; }

static void ${prefix}_apply_warp(${prefix}_operations *warp, const double *x, double *u, double *slope)
{
    size_t i;
    for (i = 0; i < $width; i++) {
        u[i] = x[i];
        slope[i] = 1;
    }
    if (warp) warp(x, NULL, u, slope);
}

/* The scores at an encoded row, and their gradient unless that is NULL. */
static void ${prefix}_sum(const double *x, double *y, double *gradient)
{
    size_t n, j, i, l, o;
    for (o = 0; o < $scores; o++) y[o] = 0;
    for (o = 0; gradient && o < $scores * $width; o++) gradient[o] = 0;
    for (n = 0; n < sizeof ${prefix}_networks / sizeof *${prefix}_networks; n++) {
        const struct ${prefix}_network *net = ${prefix}_networks + n;
        double u[$width], rate[$width], z[$width], offset[$width], change[$width];
        double *scores = y + net->offset, *slopes = gradient ? gradient + net->offset * $width : NULL;
        ${prefix}_apply_warp(net->warp, x, u, rate);
        for (o = 0; o < net->outputs; o++) scores[o] += net->intercept[o];
        for (i = 0; i < $width; i++) {
            for (o = 0; net->slope && o < net->outputs; o++) {
                double slope = net->slope[i * net->outputs + o];
                scores[o] += slope * u[i];
                if (gradient) slopes[o * $width + i] += slope * rate[i];
            }
        }
        for (i = 0; i < $width; i++) {
            z[i] = net->transform ? 0 : u[i];
            for (l = 0; net->transform && l < $width; l++)
                z[i] += net->transform[i * $width + l] * (u[l] - net->origin[l]);
        }
        for (j = 0; j < net->units; j++) {
            const double *widths = net->widths + j * $width;
            double squared = 0, distance, value, slope;
            for (i = 0; i < $width; i++) {
                offset[i] = widths[i] * (z[i] - net->centers[j * $width + i]);
                squared += offset[i] * offset[i];
            }
            distance = fmin(sqrt(squared), 1e30);
            value = net->sigma(distance, &slope);
            slope = gradient && distance > 0 && distance < 1e30 ? slope / distance : 0;
            for (i = 0; slope != 0 && i < $width; i++) {
                change[i] = net->transform ? 0 : slope * offset[i] * widths[i];
                for (l = 0; net->transform && l < $width; l++)
                    change[i] += slope * offset[l] * widths[l] * net->transform[l * $width + i];
            }
            for (o = 0; o < net->outputs; o++) {
                double coef = net->coef[j * net->outputs + o];
                scores[o] += coef * value;
                for (i = 0; slope != 0 && i < $width; i++) slopes[o * $width + i] += coef * change[i] * rate[i];
            }
        }
    }
$link}

/* Splits x into finite codes and indicators of missing values. Returns 0 if it has no prediction. */
static int ${prefix}_read_row(const double *x, double *codes, double *missing)
{
    size_t i;
    for (i = 0; i < $d; i++) {
        missing[i] = ${prefix}_is_missing(x + i);
        if (${prefix}_is_finite(x + i)) codes[i] = x[i];
        else if ($can_impute && missing[i] > 0) codes[i] = 0;
        else if (${prefix}_is_category[i]) codes[i] = -1;
        else return 0;
    }
    return 1;
}

/* z from the transformed row u. Given the derivatives `in_z` of some function, it also fills those `in_u`. */
static void ${prefix}_project(const double *u, double *z, const double *in_z, double *in_u)
{
    size_t i;
    for (i = 0; in_z && i < $transformed_width; i++) in_u[i] = 0;
    for (i = 0; i != $kept_count; i++) {
        z[i] = u[${prefix}_kept[i]];
        if (in_z) in_u[${prefix}_kept[i]] = in_z[i];
    }
$projection}

/* The outputs before the bound at one of the user's rows, averaged over the draws if it has unknown values. */
static int ${prefix}_average(const double *x, double *y, double *gradient)
{
    double codes[$d], missing[$d], unknown[$d] = {0}, ignored[$d];
    double u[$transformed_width] = {0}, rate[$transformed_width] = {0}, in_u[$transformed_width];
    double z[$width], stretch[$width], values[$scores], slopes[$scores * $width];
    double latent[$k], in_z[$k * $width] = {0};
    size_t draws = 1, n, i, s, o;
    if (!${prefix}_read_row(x, codes, missing)) return 0;
    ${prefix}_find_unknown(codes, missing, unknown, ignored);
    for (i = 0; i < $d; i++) if (unknown[i] > 0) draws = $draw_count;
    for (o = 0; o < $k; o++) y[o] = 0;
    for (o = 0; gradient && o < $k * $d; o++) gradient[o] = 0;
    for (n = 0; n < draws; n++) {
        for (i = 0; i < $d; i++) if (unknown[i] > 0) {
            codes[i] = ${prefix}_draws[n * $d + i];
            missing[i] = ${prefix}_draws_missing[n * $d + i];
        }
        for (o = 0; o < $k; o++) latent[o] = ${prefix}_mean[o];
        for (o = 0; gradient && o < $k * $width; o++) in_z[o] = 0;
        for (i = 0; i < $width; i++) stretch[i] = 1;
        ${prefix}_encode(codes, missing, u, rate);
        ${prefix}_project(u, z, NULL, NULL);
$continuation        ${prefix}_sum(z, values, gradient ? slopes : NULL);
        for (s = 0; s < $scores; s++) for (o = 0; o < $k; o++) {
            double loading = ${prefix}_loadings[s * $k + o];
            latent[o] += loading * values[s];
            for (i = 0; gradient && i < $width; i++)
                in_z[o * $width + i] += loading * slopes[s * $width + i] * stretch[i];
        }
        for (o = 0; o < $k; o++) {
            double value = $inverse_link, derivative = $inverse_link_derivative;
            y[o] += value / draws;
            if (gradient) ${prefix}_project(u, z, in_z + o * $width, in_u);
            for (i = 0; gradient && i < $transformed_width; i++) {
                size_t source = ${prefix}_sources[i];
                if (rate[i] != 0 && unknown[source] == 0)
                    gradient[o * $d + source] += derivative * in_u[i] * rate[i] / draws;
            }
        }
    }
    return 1;
}

static void ${prefix}_fill_nan(double *y, size_t count)
{
    size_t o;
    for (o = 0; o < count; o++) memcpy(y + o, &${prefix}_nan, sizeof *y);
}

void ${prefix}_predict(const double *x, double *y)
{
    size_t o;
    if (!${prefix}_average(x, y, NULL)) ${prefix}_fill_nan(y, $k);
    else for (o = 0; o < $k; o++) {
        if (y[o] < ${prefix}_low[o]) y[o] = ${prefix}_low[o];
        if (y[o] > ${prefix}_high[o]) y[o] = ${prefix}_high[o];
    }
}

void ${prefix}_gradient(const double *x, double *y)
{
    double values[$k];
    size_t o, i;
    if (!${prefix}_average(x, values, y)) ${prefix}_fill_nan(y, $k * $d);
    else for (o = 0; o < $k; o++) {
        if (values[o] < ${prefix}_low[o] || values[o] > ${prefix}_high[o])
            for (i = 0; i < $d; i++) y[o * $d + i] = 0;
    }
}
""")

# For a classifier, the end of the function for the scores.
SOFTMAX = Template("""\
    {   /* softmax(neutral + shrinkage * (prior + scores - neutral)), where shrinkage falls away from the data */
        double u[$width], rate[$width], change[$width], s = 0, shrinkage, top = 0, total = 0;
        ${prefix}_apply_warp($box_warp, x, u, rate);
        for (i = 0; i < $width; i++) {
            const double *box = ${prefix}_box + 3 * i; /* a shift, a scale and a ramp */
            double z = fmax(fmin((u[i] - box[0]) / box[1], 1e12), -1e12);
            double excess = (z - fmax(fmin(z, 1), -1)) / box[2];
            s += excess * excess;
            change[i] = rate[i] * excess / box[2] / box[1];
            rate[i] /= box[1];
            u[i] = z;
        }
$support        shrinkage = (s < 1e20) / (1 + s * s);
        for (o = 0; o < $k; o++) {
            y[o] += ${prefix}_prior[o] - ${prefix}_neutral[o];
            for (i = 0; gradient && i < $width; i++) {
                gradient[o * $width + i] -= 4 * s * shrinkage * change[i] * y[o];
                gradient[o * $width + i] *= shrinkage;
            }
            y[o] = ${prefix}_neutral[o] + shrinkage * y[o];
            top = o ? fmax(top, y[o]) : y[o];
        }
        for (o = 0; o < $k; o++) total += y[o] = exp(y[o] - top);
        for (o = 0; o < $k; o++) y[o] /= total;
        for (i = 0; gradient && i < $width; i++) {
            double mean = 0;
            for (o = 0; o < $k; o++) mean += y[o] * gradient[o * $width + i];
            for (o = 0; o < $k; o++) gradient[o * $width + i] = y[o] * (gradient[o * $width + i] - mean);
        }
    }
""")

# Within SOFTMAX: adds the distance from the standardised row u to the nearest ball of the support.
SUPPORT = Template("""\
        {
            const double *metric = ${prefix}_support_metric, *nearest = ${prefix}_support_points;
            double distance = 0, excess;
            for (i = 0; i < $width; i++) {
                double clipped = fmax(fmin(u[i], ${prefix}_support_box[$width + i]), ${prefix}_support_box[i]);
                rate[i] *= clipped == u[i];
                u[i] = clipped;
            }
            for (j = 0; j < $point_count; j++) {
                const double *point = ${prefix}_support_points + j * $width;
                double squared = 0;
                for (i = 0; i < $width; i++) squared += pow((u[i] - point[i]) * metric[i], 2);
                if (j == 0 || squared < distance) {
                    distance = squared;
                    nearest = point;
                }
            }
            distance = sqrt(distance);
            excess = fmax(distance - $radius, 0) / $ramp;
            s += excess * excess;
            for (i = 0; excess > 0 && i < $width; i++)
                change[i] += rate[i] * excess / $ramp / distance * (u[i] - nearest[i]) * metric[i] * metric[i];
        }
""")

# For a regression, within the loop over the draws: moves z back toward the data, and adds the linear continuation.
PROJECTION = Template("""\
    {
        double *scores = z + $kept_count, divisor, in_divisor = 0;
        size_t s;
        for (s = 0; s < $score_count; s++) {
            scores[s] = 0;
            for (i = 0; i < $column_count; i++)
                scores[s] += u[${prefix}_projected[i]] * ${prefix}_axes[i * $score_count + s];
        }
        divisor = fmax(scores[0], $min_divisor);
        for (s = $score_count; s-- > 0;) { /* the first score is last, since the divided ones depend on it */
            double factor = s >= $linear_count ? 1 / divisor : 1, in_score;
            scores[s] *= factor;
            if (!in_z) continue;
            in_score = in_z[$kept_count + s] * factor + (s == 0 && scores[0] >= $min_divisor ? in_divisor : 0);
            if (s >= $linear_count) in_divisor -= in_score * scores[s];
            for (i = 0; i < $column_count; i++)
                in_u[${prefix}_projected[i]] += in_score * ${prefix}_axes[i * $score_count + s];
        }
    }
""")

CONTINUATION = Template("""\
        for (s = 0; s < $column_count; s++) {
            size_t column = ${prefix}_continued_columns[s];
            double low = ${prefix}_continued_box[s], high = ${prefix}_continued_box[$column_count + s];
            const double *slope = ${prefix}_continued_slopes + ((z[column] > high) * $column_count + s) * $k;
            double edge = fmax(fmin(z[column], high), low);
            double distance = fmin(fabs(z[column] - edge) / (high - low), $end), t = (distance - $start) / $length;
            if (t > 0) {
                double factor = 1 - t * t * t * (10 - 15 * t + 6 * t * t);
                double mapped = edge + (z[column] > high ? 1 : -1) * distance * (high - low) * factor;
                double derivative = factor - 30 * pow(t * (1 - t), 2) * distance / $length;
                for (o = 0; o < $k; o++) {
                    latent[o] += slope[o] * (z[column] - mapped);
                    in_z[o * $width + column] = slope[o] * (1 - derivative);
                }
                z[column] = mapped;
                stretch[column] = derivative;
            }
        }
""")
