// C++. It prints a line for each step to a file, and dies in step argv[1] by argv[2].
#include <mpi.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <vector>

struct Source {
    virtual ~Source() = default;
    virtual double next() = 0;
};

struct Ramp : Source {
    double next() override
    {
        return level += 0.25;
    }
    double level = 0;
};

static int killAt;
static char how;

static void dieAt(int step)
{
    if (step == killAt && how == 't')
        throw std::runtime_error("diverged");
    if (step == killAt)
        std::raise(SIGKILL);
}

static double smooth(int n)
{
    std::vector<double> u(n, 1.0), v(n);
    double *raw = new double[n]();
    std::ofstream history("history.txt", std::ios::app);
    auto started = std::chrono::steady_clock::now();
    double seconds = 0;
#pragma mpipmem persist(u, raw [0:n])
    for (int step = 0; step < 12; step++) {
        for (int i = 0; i < n; i++)
            raw[i] += u[i];
        for (int i = 1; i < n - 1; i++)
            v[i] = (u[i - 1] + u[i + 1]) / 2 + step;
        dieAt(step);
        u.swap(v);
        history << step << ' ' << u[9] << '\n';
        seconds +=
            std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    }
    return seconds < 0 ? 0 : u[9] + raw[9];
}

static double accumulate(Source &source)
{
    std::vector<std::vector<double>> rows(20, std::vector<double>(30));
    std::vector<double> sums;
    sums.reserve(12);
#pragma mpipmem persist(rows)
    for (int step = 0; step < 12; step++) {
        std::vector<double> added(30, source.next());
        for (std::vector<double> &row : rows)
            for (size_t j = 0; j < row.size(); j++)
                row[j] += added[j];
        dieAt(100 + step);
        sums.push_back(rows[3][4]);
    }
    return sums[2] + sums.back() + double(sums.size());
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    killAt = std::atoi(argv[1]);
    how = argv[2][0];
    Ramp ramp;
    try {
        double first = smooth(3000);
        std::cout << first << ' ' << accumulate(ramp) << std::endl;
    } catch (const std::runtime_error &) {
        return 3;
    }
    return MPI_Finalize();
}
